"""The Compose file and the Kubernetes manifests, as the real programs read them."""

import dataclasses
import json
import re
import secrets
import shutil
from functools import partial

import pytest
import yaml

from assign_server.settings import Settings
from tests.servers import free_address, wait_until
from tests.support import ROOT
from tests.tools.programs import attempt, background, run

VARIABLES = {f"LABELASSIGN_{field.name.upper()}" for field in dataclasses.fields(Settings)}
DOCKERFILE = (ROOT / "Dockerfile").read_text()


def image_port(name):
    return int(re.search(rf"LABELASSIGN_{name}=0\.0\.0\.0:(\d+)", DOCKERFILE)[1])


def compose(*profiles, **env):
    flags = [f"--profile={profile}" for profile in profiles]
    return json.loads(run("docker-compose", *flags, "config", "--format=json", env=env))["services"]


def test_compose_starts_the_service_and_prometheus_and_the_rest_by_profile():
    assert set(compose()) == {"labelassign", "prometheus"}
    assert set(compose("grafana")) - set(compose()) == {"grafana"}
    assert set(compose("gpu")) - set(compose()) == {"labelassign-gpu"}


def test_compose_publishes_on_loopback_only():
    ports = [port for service in compose("*").values() for port in service["ports"]]
    assert {port["host_ip"] for port in ports} == {"127.0.0.1"}
    assert len({port["published"] for port in ports}) == len(ports)


@pytest.mark.parametrize("name", ["labelassign", "labelassign-gpu"])
def test_compose_agrees_with_the_image_and_prometheus(name):
    service = compose("gpu", LABELASSIGN_TOKEN="passed-on")[name]
    assert f" AS {service['build']['target']}\n" in DOCKERFILE
    assert set(service["environment"]) <= VARIABLES
    assert service["environment"]["LABELASSIGN_TOKEN"] == "passed-on"
    assert (service["read_only"], service["tmpfs"]) == (True, ["/tmp"])
    assert service["ports"][0]["target"] == image_port("LISTEN")

    config = yaml.safe_load((ROOT / "deploy/prometheus/prometheus.yml").read_text())
    (lookup,) = config["scrape_configs"][0]["dns_sd_configs"]
    assert lookup["port"] == image_port("METRICS")
    assert lookup["names"][0] in [name, *(service["networks"]["default"] or {}).get("aliases", [])]


def test_grafana_finds_its_dashboard_and_prometheus():
    services = compose("grafana")
    mounts = {v["target"]: ROOT / v["source"] for v in services["grafana"]["volumes"]}
    provisioning = mounts["/etc/grafana/provisioning"]
    (provider,) = yaml.safe_load((provisioning / "dashboards/labelassign.yml").read_text())[
        "providers"
    ]
    assert (mounts[provider["options"]["path"]] / "labelassign.json").exists()
    sources = yaml.safe_load((provisioning / "datasources/prometheus.yml").read_text())
    port = services["prometheus"]["ports"][0]["target"]
    assert sources["datasources"][0]["url"] == f"http://prometheus:{port}"


@pytest.fixture(scope="module")
def kubectl(tmp_path_factory):
    """Runs kubectl against a real API server. There is no kubelet, so no pod starts."""
    folder, token = tmp_path_factory.mktemp("cluster"), secrets.token_hex()
    (folder / "tokens.csv").write_text(f"{token},admin,admin,system:masters\n")
    run("openssl", "genrsa", "-out", folder / "accounts.key", 2048)
    store, peer = (f"http://{free_address()}" for _ in range(2))
    port = free_address().rpartition(":")[2]
    etcd = background(
        *("etcd", f"--data-dir={folder}/etcd", f"--initial-cluster=default={peer}"),
        *(f"--listen-client-urls={store}", f"--advertise-client-urls={store}"),
        *(f"--listen-peer-urls={peer}", f"--initial-advertise-peer-urls={peer}"),
    )
    api_server = background(
        *("kube-apiserver", f"--etcd-servers={store}", f"--cert-dir={folder}"),
        *("--bind-address=127.0.0.1", "--advertise-address=127.0.0.1", f"--secure-port={port}"),
        *("--endpoint-reconciler-type=none", "--service-cluster-ip-range=10.0.0.0/24"),
        f"--token-auth-file={folder}/tokens.csv",
        f"--service-account-key-file={folder}/accounts.key",
        f"--service-account-signing-key-file={folder}/accounts.key",
        "--service-account-issuer=https://127.0.0.1",
    )
    kubectl = partial(
        *(attempt, "kubectl", f"--server=https://127.0.0.1:{port}", f"--token={token}"),
        *(f"--certificate-authority={folder}/apiserver.crt", f"--cache-dir={folder}/cache"),
        "--warnings-as-errors",
        env={"KUBECONFIG": str(folder / "none")},  # never the user's own cluster
    )
    with etcd, api_server:
        wait_until(lambda: kubectl("get", "--raw=/readyz").returncode == 0, 120)
        yield kubectl


@pytest.fixture
def manifests(tmp_path):
    """A copy of deploy/kubernetes, with a token."""
    folder = shutil.copytree(ROOT / "deploy/kubernetes", tmp_path / "kubernetes")
    (folder / "base/token.env").write_text(f"token={secrets.token_hex()}\n")
    return folder


def apply(kubectl, folder):
    """Into a new namespace, where a breach of the strictest Pod Security level is an error."""
    labels = {"pod-security.kubernetes.io/warn": "restricted"}
    name = f"test-{secrets.token_hex(4)}"
    namespace = {"apiVersion": "v1", "kind": "Namespace"}
    namespace["metadata"] = {"name": name, "labels": labels}
    assert kubectl("create", "-f-", stdin=json.dumps(namespace)).returncode == 0
    return kubectl("apply", "-n", name, "-k", folder, "--validate=strict", "-o=json")


@pytest.mark.parametrize(("overlay", "tag", "gpus"), [("base", "cpu", None), ("gpu", "gpu", "1")])
def test_the_api_server_accepts_manifests_that_fit_together(kubectl, manifests, overlay, tag, gpus):
    done = apply(kubectl, manifests / overlay)
    assert done.returncode == 0, done.stderr
    made = {item["kind"]: item for item in json.loads(done.stdout)["items"]}
    deployment, service = made["Deployment"], made["Service"]["spec"]
    pod = deployment["spec"]["template"]
    (container,) = pod["spec"]["containers"]
    env = {variable["name"]: variable for variable in container["env"]}

    assert container["image"] == f"labelassign:{tag}"
    assert container["resources"]["limits"].get("nvidia.com/gpu") == gpus
    assert container["securityContext"]["readOnlyRootFilesystem"]
    assert set(env) <= VARIABLES - {"LABELASSIGN_ALLOW_UNAUTHENTICATED"}
    secret = env["LABELASSIGN_TOKEN"]["valueFrom"]["secretKeyRef"]
    assert secret["name"] == made["Secret"]["metadata"]["name"]
    assert secret["key"] in made["Secret"]["data"]
    for probe in ("startupProbe", "readinessProbe", "livenessProbe"):
        assert env["LABELASSIGN_HEALTH"]["value"] == f"0.0.0.0:{container[probe]['grpc']['port']}"
    drain = float(env["LABELASSIGN_DRAIN_DELAY_S"]["value"]) + Settings.drain_timeout_s
    assert pod["spec"]["terminationGracePeriodSeconds"] > drain

    ports = {port["name"]: port["containerPort"] for port in container["ports"]}
    targets = [ports[port["targetPort"]] for port in service["ports"]]
    assert targets == [image_port("LISTEN"), image_port("METRICS")]
    assert service["clusterIP"] == "None"
    assert service["selector"] == pod["metadata"]["labels"]
    assert made["PodDisruptionBudget"]["spec"]["selector"] == deployment["spec"]["selector"]
    scaled = made["HorizontalPodAutoscaler"]["spec"]["scaleTargetRef"]
    assert scaled["name"] == deployment["metadata"]["name"]


@pytest.mark.parametrize(
    ("old", "new", "complaint"),
    [
        ("livenessProbe", "livelinessProbe", "unknown field"),
        ("runAsNonRoot: true", "runAsNonRoot: false", "PodSecurity"),
    ],
)
def test_the_api_server_refuses_a_mistake(kubectl, manifests, old, new, complaint):
    path = manifests / "base/deployment.yaml"
    path.write_text(path.read_text().replace(old, new))
    done = apply(kubectl, manifests / "base")
    assert done.returncode != 0
    assert complaint in done.stderr


def test_there_is_no_default_token(manifests):
    run("git", "check-ignore", "deploy/kubernetes/base/token.env")
    (manifests / "base/token.env").unlink()
    done = attempt("kubectl", "kustomize", manifests / "base")
    assert done.returncode != 0
    assert "token.env" in done.stderr

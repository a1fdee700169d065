"""A real Prometheus scrapes real servers, and answers the dashboard's and the alerts' queries."""

import json
import re
import urllib.error
import urllib.parse
import urllib.request
from contextlib import ExitStack, suppress
from functools import partial
from types import SimpleNamespace

import pytest
import yaml

from assign_client import Client
from tests.servers import free_address, running, wait_until
from tests.support import ROOT, SHAPES, YOLOV5, random_targets
from tests.tools.programs import background, run

FOLDER = ROOT / "deploy/prometheus"
RULES = yaml.safe_load((FOLDER / "alerts.yml").read_text())["groups"][0]["rules"]
DASHBOARD = json.loads((ROOT / "deploy/grafana/dashboards/labelassign.json").read_text())
KINDS = {"plain": (), "workers": ("--workers", 2), "torch": ("--backend", "torch")}
BATCHES, LABELS = 6, 50


def queries(kind):
    """The dashboard's queries that this kind of server must answer."""
    for panel in DASHBOARD["panels"]:
        if panel["type"] == "row":
            row = panel["title"]
        elif kind == "torch" or row != "Torch devices":
            yield from (target["expr"] for target in panel["targets"])


def ask(address, path, **parameters):
    url = f"http://{address}/api/v1/{path}?{urllib.parse.urlencode(parameters)}"
    with urllib.request.urlopen(url, timeout=10) as reply:
        return json.load(reply)["data"]


@pytest.fixture(scope="module")
def stack(tmp_path_factory):
    """The shipped configuration, with our servers in place of the containers."""
    folder, address = tmp_path_factory.mktemp("prometheus"), free_address()
    with ExitStack() as held:
        servers = {kind: held.enter_context(running(*flags)) for kind, flags in KINDS.items()}
        config = yaml.safe_load((FOLDER / "prometheus.yml").read_text())
        config["global"] = {"scrape_interval": "1s", "evaluation_interval": "1s"}
        config["rule_files"] = [str(FOLDER / name) for name in config["rule_files"]]
        (job,) = config["scrape_configs"]
        del job["dns_sd_configs"]
        job["static_configs"] = [{"targets": [s.metrics_address for s in servers.values()]}]
        (folder / "prometheus.yml").write_text(yaml.safe_dump(config))
        flags = [f"--config.file={folder}/prometheus.yml", f"--storage.tsdb.path={folder}"]
        held.enter_context(background("prometheus", *flags, f"--web.listen-address={address}"))

        def query(text):
            return [float(row["value"][1]) for row in ask(address, "query", query=text)["result"]]

        def each_is(text, value):
            with suppress(urllib.error.URLError):  # while Prometheus starts
                return query(text) == [value] * len(servers)

        for turn in range(BATCHES // 3):  # a rate needs a series to rise between two scrapes
            for server in servers.values():
                for seed in range(3):
                    with Client(server.address) as client:
                        client.assign(random_targets(seed, LABELS), SHAPES, YOLOV5)
            wait_until(partial(each_is, "labelassign_labels_total", 3 * (turn + 1) * LABELS), 60)
        yield SimpleNamespace(servers=servers, query=query, ask=partial(ask, address))


def test_promtool_accepts_the_configuration():
    assert f"{len(RULES)} rules found" in run(
        "promtool", "check", "config", FOLDER / "prometheus.yml"
    )


def test_each_alert_fires_when_it_should_and_only_then():
    run("promtool", "test", "rules", FOLDER / "alerts.test.yml")
    tests = yaml.safe_load((FOLDER / "alerts.test.yml").read_text())["tests"]
    cases = {(c["alertname"], "exp_alerts" in c) for t in tests for c in t["alert_rule_test"]}
    assert cases == {(rule["alert"], fires) for rule in RULES for fires in (True, False)}


@pytest.mark.parametrize("kind", KINDS)
def test_promtool_accepts_the_page(stack, kind):
    run("promtool", "check", "metrics", stdin=stack.servers[kind].page())


@pytest.mark.parametrize("kind", KINDS)
def test_every_panel_has_data(stack, kind):
    for text in queries(kind):
        text = text.replace("$instance", stack.servers[kind].metrics_address)
        values = stack.query(text.replace("$__rate_interval", "1m"))
        if "labelassign_gpu_memory_bytes" in text:  # declared, but only a GPU gives it a value
            assert "# TYPE labelassign_gpu_memory_bytes gauge" in stack.servers[kind].page()
        else:
            assert values, text
            assert all(value >= 0 for value in values), text  # and so not NaN


def test_the_dashboard_lists_the_servers(stack):
    (variable,) = [v for v in DASHBOARD["templating"]["list"] if v["name"] == "instance"]
    metric, label = re.fullmatch(r"label_values\((\w+), (\w+)\)", variable["query"]).groups()
    listed = stack.ask(f"label/{label}/values", **{"match[]": metric})
    assert set(listed) == {server.metrics_address for server in stack.servers.values()}


@pytest.mark.parametrize("rule", RULES, ids=lambda rule: rule["alert"])
def test_an_alert_reads_series_that_exist_and_is_quiet_on_healthy_servers(stack, rule):
    selectors = re.findall(r"\b(?:labelassign_\w+|up)(?:\{.*?\})?", rule["expr"])
    assert selectors
    for selector in selectors:
        assert len(stack.query(f"count by (instance) ({selector})")) == len(KINDS), selector
    if rule["alert"] != "LabelassignSlow":  # which a busy test machine may be
        assert stack.query(rule["expr"]) == []
    (loaded,) = [r for r in stack.ask("rules")["groups"][0]["rules"] if r["name"] == rule["alert"]]
    assert loaded["health"] == "ok"

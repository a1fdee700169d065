"""The CPU image, built by buildah on a Debian base of our own, and run. Needs root."""

import json
import os
import signal
import ssl
import time
from functools import partial
from pathlib import Path

import pytest

from assign_client import TLS, Client
from tests.servers import certificate, free_address, running
from tests.support import ROOT, VECTORS, assert_matches_vector, load_vector
from tests.tools.programs import attempt, run

pytestmark = [pytest.mark.long, pytest.mark.timeout(3600)]


class Image:
    def __init__(self, folder):
        # These need no daemon, no overlay file system and no network of their own.
        self._buildah = ["buildah", "--storage-driver=vfs"]
        self._buildah += [f"--root={folder}/storage", f"--runroot={folder}/run"]
        buildah = partial(run, *self._buildah)

        packages = "--include=python3,python3-venv,ca-certificates"
        run("debootstrap", "--variant=minbase", packages, "bookworm", folder / "base")
        base = buildah("from", "scratch").strip()
        buildah("add", base, folder / "base", "/")
        buildah("commit", "--rm", base, "localhost/base")
        trusted = ssl.get_default_verify_paths().cafile  # pip trusts what this machine trusts
        (folder / "pip.conf").write_text("[global]\ncert = /etc/trusted.pem\n")
        buildah(
            *("build", "--isolation=chroot", "--pull-never", "--format=docker"),
            f"--volume={trusted}:/etc/trusted.pem:ro",
            f"--volume={folder}/pip.conf:/etc/pip.conf:ro",
            *("--build-arg=BASE=localhost/base", "--tag=localhost/labelassign", ROOT),
        )
        described = json.loads(buildah("inspect", "--type=image", "localhost/labelassign"))
        self.config = described["Docker"]["config"]
        self._container = buildah("from", "--pull-never", "localhost/labelassign").strip()
        self.root = Path(buildah("mount", self._container).strip())
        for name in ("etc/hosts", "etc/hostname", "etc/resolv.conf"):
            (self.root / name).touch()  # buildah mounts on these, and cannot make them later

    def command(self, *flags):
        """What runs a program in the container, with its root mounted read-only."""
        # buildah keeps a file of its own in /run, where only root may write.
        mounts = 'mount --bind -o ro "$0" "$0" && mount -t tmpfs -o mode=755 run "$0/run"'
        prefix = ["unshare", "--mount", "sh", "-c", f'{mounts} && exec "$@"', self.root]
        return [*prefix, *self._buildah, "run", "--isolation=chroot", *flags, self._container, "--"]


@pytest.fixture(scope="module")
def image(tmp_path_factory):
    folder = tmp_path_factory.mktemp("image")
    try:
        yield Image(folder)
    finally:
        run("rm", "-rf", "--one-file-system", folder)  # gigabytes, which pytest would keep


def test_the_image_is_unprivileged_and_lean(image):
    def shell(script):
        return attempt(*image.command(), "sh", "-c", script)

    assert shell("id -u").stdout == "10001\n"
    assert "Read-only file system" in shell("touch /var/tmp/file").stderr
    assert "No module named 'torch'" in shell("python -c 'import torch'").stderr
    # With neither, a server that listens beyond loopback refuses to start.
    names = {variable.partition("=")[0] for variable in image.config["Env"]}
    assert not names & {"LABELASSIGN_TOKEN", "LABELASSIGN_ALLOW_UNAUTHENTICATED"}


@pytest.mark.parametrize("workers", [1, 2])
def test_the_image_serves_under_tls_and_drains(image, tmp_path, workers):
    """`running` gives the flags that keep this server on loopback."""
    cert, key = certificate(tmp_path, "server")
    key.chmod(0o644)
    tmp_path.chmod(0o1777)
    health = f"--env=LABELASSIGN_HEALTH={free_address()}"
    command = image.command(health, "--env=LABELASSIGN_TOKEN=secret", f"--volume={tmp_path}:/tmp")
    check = [*image.command(health), "sh", "-c", image.config["Healthcheck"]["Test"][1]]
    flags = ["--workers", workers, "--tls-cert=/tmp/server.pem", "--tls-key=/tmp/server.key"]

    start = time.monotonic()
    with running(*flags, command=[*command, *image.config["Entrypoint"]]) as server:
        try:
            print(f"ready in {time.monotonic() - start:.1f} s with {workers} worker(s)")
            assert run(*check) == "SERVING\n"
            with Client(server.address, tls=TLS(ca=cert), token="secret") as client:
                for path in (path for path in VECTORS if path.parent.name == "yolov5"):
                    vector, head = load_vector(path)
                    result = client.assign(vector["targets"], vector["shapes"], head)
                    assert_matches_vector(result, vector)
            assert server.metric("labelassign_labels_total") > 0
        finally:
            os.kill(server.started["pid"], signal.SIGTERM)  # the container shares our process ids
        assert server.process.wait(30) == 0
    assert "no answer" in attempt(*check).stderr

    # A start that compiled anything would have added to the cache.
    built = cache_files(image.root / "opt/labelassign/kernels")
    assert built
    assert cache_files(tmp_path / "kernels") == built


def cache_files(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*.nb?")}

"""Real server processes on loopback, for tests and benchmarks."""

import json
import os
import signal
import socket
import subprocess
import sys
import tempfile
import time
import urllib.request
from contextlib import contextmanager
from pathlib import Path

from prometheus_client.parser import text_string_to_metric_families

COMMAND = (sys.executable, "-c", "from assign_cli.main import main; main()")
FREE_PORTS = ("--listen", "127.0.0.1:0", "--metrics", "127.0.0.1:0")


def wait_until(condition, seconds=20):
    """The first true result of `condition`."""
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.02)
    return result


class Server:
    def __init__(self, process, log_path):
        self.process, self._log_path = process, log_path
        self.started = wait_until(self._serving, 240)
        self.address, self.metrics_address = self.started["listen"], self.started["metrics"]

    def _serving(self):
        assert self.process.poll() is None, self.log()
        lines = [line for line in self.log().splitlines() if '"event": "serving"' in line]
        return lines and json.loads(lines[0])

    def log(self):
        return self._log_path.read_text()

    def page(self):
        with urllib.request.urlopen(f"http://{self.metrics_address}/metrics", timeout=10) as reply:
            return reply.read().decode()

    def metric(self, name, **labels):
        """The sum of the series that have these labels."""
        return sum(
            sample.value
            for family in text_string_to_metric_families(self.page())
            for sample in family.samples
            if sample.name == name and labels.items() <= sample.labels.items()
        )


@contextmanager
def running(*flags, env=None, command=COMMAND, **popen):
    """`labelassign serve` on free ports. Later flags override earlier ones."""
    with tempfile.TemporaryDirectory() as folder, open(Path(folder, "log"), "w") as log:
        process = subprocess.Popen(
            [*command, "serve", *FREE_PORTS, "--device", "cpu", *map(str, flags)],
            stderr=log,
            env=os.environ | (env or {}),
            **popen,
        )
        try:
            yield Server(process, Path(log.name))
        finally:
            process.send_signal(signal.SIGCONT)
            process.terminate()
            try:
                process.wait(30)
            finally:
                process.kill()


def free_address():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return f"127.0.0.1:{probe.getsockname()[1]}"


def certificate(folder, name):
    """(cert, key) paths of a new self-signed pair for `name` and 127.0.0.1."""
    cert, key = Path(folder, f"{name}.pem"), Path(folder, f"{name}.key")
    command = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 1"
    names = ["-subj", f"/CN={name}", "-addext", f"subjectAltName=DNS:{name},IP:127.0.0.1"]
    files = ["-out", cert, "-keyout", key]
    subprocess.run([*command.split(), *names, *files], check=True, capture_output=True)
    return cert, key

"""Running the outside programs that .ci/install-tools installs."""

import os
import shutil
import subprocess
from contextlib import contextmanager

from tests.support import ROOT

PATH = os.pathsep.join([str(ROOT / ".tools/env/bin"), os.environ["PATH"], "/usr/sbin"])


def _command(name, arguments):
    found = shutil.which(name, path=PATH)
    assert found, f"{name} is missing; run .ci/install-tools"
    return [found, *map(str, arguments)]


def attempt(name, *arguments, env=None, cwd=ROOT, stdin=""):
    """The finished process, whatever its exit code."""
    inherited = {k: v for k, v in os.environ.items() if not k.startswith("LABELASSIGN_")}
    return subprocess.run(
        _command(name, arguments),
        input=stdin,
        capture_output=True,
        text=True,
        cwd=cwd,
        env=inherited | {"PATH": PATH} | (env or {}),
    )


def run(name, *arguments, **keywords):
    """The output of a program that must succeed."""
    done = attempt(name, *arguments, **keywords)
    assert done.returncode == 0, f"{name} failed:\n{done.stdout[-4000:]}{done.stderr[-4000:]}"
    return done.stdout


@contextmanager
def background(name, *arguments):
    with subprocess.Popen(_command(name, arguments)) as process:
        try:
            yield process
        finally:
            process.kill()

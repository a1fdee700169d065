"""The docs' Python blocks and labelassign commands run as written, and their links resolve."""

import dataclasses
import os
import re
import shlex
import subprocess
import sys

import pytest

from assign_server.settings import Settings
from tests.servers import COMMAND
from tests.support import ROOT

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/*.md"))]
pages = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def blocks(page, *languages):
    found = re.findall(r"^```(\w+)\n(.*?)^```", page.read_text(), re.S | re.M)
    return [text for language, text in found if language in languages]


@pytest.fixture
def run(tmp_path, server):
    """Runs in a folder that has the examples, against the test's own server."""
    (tmp_path / "examples").symlink_to(ROOT / "examples")

    def run(*command):
        command = [part.replace("127.0.0.1:50051", server.address) for part in command]
        wide = os.environ | {"COLUMNS": "200"}
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, env=wide)
        assert done.returncode == 0, done.stderr
        return done.stdout

    return run


@pages
def test_snippets(page, run):
    run(sys.executable, "-c", "\n".join(blocks(page, "python")))
    for block in blocks(page, "py"):  # fragments
        compile(block, page.name, "exec")
    for block in blocks(page, "sh", "console"):
        commands = re.findall(r"^(?:\$ )?labelassign (?!serve)(.*)", block, re.M)
        printed = "".join(run(*COMMAND, *shlex.split(line, comments=True)) for line in commands)
        if commands and block.startswith("$"):
            shown = [x.strip() for x in block.splitlines() if x != "..." and not x.startswith("$")]
            assert [line for line in shown if line not in printed] == []


@pages
def test_links(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", x).lower().replace(" ", "-") for x in headings]


def test_every_setting_and_metric_is_documented():
    page = (ROOT / "docs/service.md").read_text()
    flags = [f"--{field.name.replace('_', '-')}" for field in dataclasses.fields(Settings)]
    source = (ROOT / "server/assign_server/metrics.py").read_text()
    metrics = re.findall(r'"labelassign_(\w+)"', source)
    assert [name for name in (*flags, *metrics) if f"`{name}" not in page] == []

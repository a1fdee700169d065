"""The .proto keeps buf's conventions, and breaks no client of the last release."""

import shutil
from pathlib import Path

import pytest

from tests.support import ROOT
from tests.tools.programs import attempt, run

RELEASED = Path(__file__).with_name("released.binpb")  # docs/deployment.md says how to renew it


def test_lint():
    run("buf", "lint", "proto")


def test_nothing_released_is_broken():
    run("buf", "breaking", "proto", "--against", RELEASED)


@pytest.mark.parametrize(
    ("old", "new", "complaint"),
    [
        ("repeated float targets = 1;", "repeated double targets = 1;", "changed type"),
        ("repeated sfixed32 src = 7;", "", "was deleted"),
    ],
)
def test_a_breaking_change_is_caught(tmp_path, old, new, complaint):
    folder = shutil.copytree(ROOT / "proto", tmp_path / "proto")
    proto = folder / "labelassign/v1/assign.proto"
    proto.write_text(proto.read_text().replace(old, new))
    done = attempt("buf", "breaking", folder, "--against", RELEASED)
    assert done.returncode != 0
    assert complaint in done.stdout

"""What the commands say beside their results."""

import numpy as np
from click.testing import CliRunner

from assign_cli.main import main
from assign_core.analysis import fit_anchors
from tests.label_files import coco, in_memory, write
from tests.support import YOLOV5, random_targets


def test_refitting_says_when_there_is_nothing_to_gain():
    dataset = in_memory(random_targets(0, 200))
    first = fit_anchors(dataset, YOLOV5)
    assert first.notes == []
    again = fit_anchors(dataset, first.head)
    assert np.array_equal(again.anchors, first.anchors)
    assert again.notes == ["The model's own anchors fit at least as well."]


def test_a_name_cannot_steer_the_terminal_outside_a_table(tmp_path):
    write(tmp_path, {"a.json": coco({"bbox": [1, 1, 0.1, 0.1]}).replace('cat"', 'cat\\u0007"')})
    output = CliRunner().invoke(main, ["audit", str(tmp_path / "a.json")]).output
    assert "class cat\\x07, " in output
    assert "\a" not in output

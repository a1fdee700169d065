"""fit_anchors."""

import numpy as np
import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from assign_core import Head, InvalidInput
from assign_core.analysis import audit, fit_anchors
from assign_core.analysis.anchors import head_to_fit
from tests.label_files import in_memory, write
from tests.support import YOLOV5, random_targets

MODEL = """
backbone: [[-1, 1, Conv, [8, 3, 4]], [-1, 1, Conv, [8, 3, 2]]]
head: [[[0, 1], 1, Detect, [nc, anchors]]]
"""


def of_sizes(pixels):
    return in_memory([(0, 0, 0.5, 0.5, w / 640, h / 640) for w, h in pixels])


@pytest.mark.parametrize("name", ["yolov5", "yolov3"])
def test_clusters_are_found(name):
    centres = [(4, 4), (5, 20), (20, 6), (18, 18), (60, 15), (30, 90), (90, 90), (300, 80)]
    centres = np.array([*centres, (320, 400)])
    noise = np.exp(np.random.default_rng(0).normal(0, 0.08, (200, 9, 2)))
    fit = fit_anchors(of_sizes((centres * noise).reshape(-1, 2)), Head.preset(name))
    np.testing.assert_allclose(np.concatenate(fit.anchors), centres, rtol=0.05)
    assert (fit.supported, fit.notes, fit.after.lost) == (9, [], 0)


@pytest.mark.parametrize("name", ["yolov5", "yolov7-w6", "yolov2", "yolov4", "yolov4-tiny"])
def test_the_figures_are_the_engine_s(name):
    dataset, head = in_memory(random_targets(3, 600)), Head.preset(name)
    fit = fit_anchors(dataset, head, (384, 640))
    assert fit.head.anchor_counts == head.anchor_counts
    assert fit.after.fitness > fit.before.fitness
    for figures, used in ((fit.before, head), (fit.after, fit.head)):
        assert figures.recall == audit(dataset, used, (384, 640)).best_possible_recall


def test_one_size_supports_one_anchor():
    fit = fit_anchors(of_sizes([(32, 48)] * 50), YOLOV5)
    anchors = np.concatenate(fit.anchors).tolist()
    assert [32, 48] in anchors
    assert len(set(map(tuple, anchors))) == 9
    assert (fit.supported, fit.after.fitness) == (1, pytest.approx(1))
    assert "supports only 1 anchor" in fit.notes[0]


@settings(max_examples=40)
@given(
    st.lists(st.tuples(*[st.floats(1e-3, 1280)] * 2), min_size=1, max_size=30), st.integers(1, 4)
)
def test_any_sizes_give_ordered_repeatable_anchors(pixels, per_level):
    fit, again = (fit_anchors(of_sizes(p), YOLOV5, per_level=per_level) for p in (pixels, pixels))
    assert fit == again
    areas = np.concatenate(fit.anchors).prod(axis=1)
    assert len(areas) == 3 * per_level
    assert (np.diff(areas) >= 0).all()


def test_the_yaml_can_be_pasted_into_a_model_that_asks_for_anchors(tmp_path):
    write(tmp_path, {"m.yaml": "anchors: 2" + MODEL, "h.yaml": "anchors: 3.412\nanchor_t: 3"})
    model, hyp = str(tmp_path / "m.yaml"), str(tmp_path / "h.yaml")
    assert head_to_fit(model, hyp).anchor_counts == (3, 3)
    assert head_to_fit(model, hyp).rule.anchor_t == 3
    fit = fit_anchors(in_memory(random_targets(0, 200)), head_to_fit(model))
    assert fit.before is None
    assert np.shape(yaml.safe_load(fit.as_yaml())["anchors"]) == (2, 4)
    write(tmp_path, {"m.yaml": fit.as_yaml() + MODEL})
    assert Head.from_file(model) == fit.head


def test_the_cfg_can_be_pasted(tmp_path):
    dataset = in_memory(random_targets(0, 200))
    start = "[net]\nwidth=416\nheight=416\n[convolutional]\nsize=3\npad=1\nstride={}\n"
    fit = fit_anchors(dataset, Head.preset("yolov4-tiny"))
    fine, coarse = fit.as_cfg().split("\n\n")
    text = f"{start.format(16)}[yolo]\n{fine}\n[route]\nlayers=-2\n[maxpool]\nstride=2\n"
    write(tmp_path, {"a.cfg": f"{text}[yolo]\n{coarse}\n"})
    assert Head.from_file(tmp_path / "a.cfg").as_table() == fit.head.as_table()

    fit = fit_anchors(dataset, Head.preset("yolov2"))
    region = fit.as_cfg().split("\n\n")[1]
    write(tmp_path, {"a.cfg": f"{start.format(32)}[region]\nbias_match=1\n{region}\n"})
    np.testing.assert_allclose(Head.from_file(tmp_path / "a.cfg").anchors, fit.anchors, rtol=1e-5)


@pytest.mark.parametrize("name", ["yolov1", "retinanet", "atss", "fcos"])
def test_rules_that_do_not_match_by_shape_are_refused(name):
    with pytest.raises(InvalidInput, match="cannot be fitted under the rule"):
        fit_anchors(of_sizes([(9, 9)]), Head.preset(name))


def test_labels_without_area_are_refused():
    with pytest.raises(InvalidInput, match="no label with an area"):
        fit_anchors(of_sizes([(0, 9)]), YOLOV5)

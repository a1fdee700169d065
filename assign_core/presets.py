"""The heads of well-known models, with their originals' settings. Levels run finest first."""

from assign_core.box_forms import DarknetBoxes
from assign_core.head import Head
from assign_core.rules import ATSS, FCOS, CenterCell, MaxIoU, ShapeIoU

_V3 = [
    [(10, 13), (16, 30), (33, 23)],
    [(30, 61), (62, 45), (59, 119)],
    [(116, 90), (156, 198), (373, 326)],
]
_V4 = [
    [(12, 16), (19, 36), (40, 28)],
    [(36, 75), (76, 55), (72, 146)],
    [(142, 110), (192, 243), (459, 401)],
]
_P6 = [
    [(19, 27), (44, 40), (38, 94)],
    [(96, 68), (86, 152), (180, 137)],
    [(140, 301), (303, 264), (238, 542)],
    [(436, 615), (739, 380), (925, 792)],
]
_TINY = [(10, 14), (23, 27), (37, 58), (81, 82), (135, 169), (344, 319)]
_V2_CELLS = [
    (0.57273, 0.677385),
    (1.87446, 2.06253),
    (3.33843, 5.47434),
    (7.88282, 3.52778),
    (9.77052, 9.16828),
]
_V2_VOC_CELLS = [
    (1.3221, 1.73145),
    (3.19275, 4.00944),
    (5.05587, 8.09892),
    (9.47112, 4.84053),
    (11.2364, 10.0071),
]
_FPN = (8, 16, 32, 64, 128)


def _retinanet(stride: int) -> list[tuple[int, int]]:
    """Three shapes of three sizes, from four strides up, with corners on whole pixels."""
    sides = [int(4 * stride * 2 ** (third / 3)) for third in range(3)]
    return [
        (2 * round(side / ratio**0.5 / 2), 2 * round(side * ratio**0.5 / 2))
        for ratio in (0.5, 1, 2)
        for side in sides
    ]


def _yolov2(cells: list[tuple[float, float]]) -> Head:
    return Head([[(w * 32, h * 32) for w, h in cells]], (32,), ShapeIoU(), collisions="last")


PRESETS: dict[str, Head] = {
    "yolov1": Head(None, (64,), CenterCell(), collisions="first"),
    "yolov2": _yolov2(_V2_CELLS),
    "yolov2-voc": _yolov2(_V2_VOC_CELLS),
    "yolov3": Head(_V3, (8, 16, 32), ShapeIoU(), collisions="last"),
    "yolov3-tiny": Head([_TINY[:3], _TINY[3:]], (16, 32), ShapeIoU(), collisions="last"),
    "yolov4": Head(_V4, (8, 16, 32), ShapeIoU(0.213), box_form=DarknetBoxes((1.2, 1.1, 1.05))),
    "yolov4-tiny": Head.from_table(
        _TINY, [(1, 2, 3), (3, 4, 5)], (16, 32), ShapeIoU(), box_form=DarknetBoxes(1.05)
    ),
    "yolov4-csp": Head(_V4, (8, 16, 32), ShapeIoU(0.2), box_form=DarknetBoxes(2, new_coords=True)),
    "yolov5": Head(_V3, (8, 16, 32)),
    "yolov5-p6": Head(_P6, (8, 16, 32, 64)),
    "yolov7": Head(_V4, (8, 16, 32)),
    "yolov7-tiny": Head(_V3, (8, 16, 32)),
    "yolov7-w6": Head(_P6, (8, 16, 32, 64)),
    "retinanet": Head([_retinanet(s) for s in _FPN], _FPN, MaxIoU()),
    "atss": Head([[(8 * s, 8 * s)] for s in _FPN], _FPN, ATSS()),
    "fcos": Head([[(s, s)] for s in _FPN], _FPN, FCOS()),
}

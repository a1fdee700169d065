"""Draws examples/sample: a small data set of beach scenes in YOLO's layout.

Distant birds and a cable are there because YOLOv5's default anchors miss them, and two rows are
faulty on purpose, so that the audit has something to report.
"""

import random
from pathlib import Path

from PIL import Image, ImageDraw

ROOT = Path(__file__).parent / "sample"
NAMES = ("balloon", "boat", "kite", "bird", "cable")
COLOURS = ("#d9655b", "#5b8fd9", "#8f6bc9", "#4fae8a", "#d96ba6")
SCALE = 2  # drawn larger and then reduced, for smooth edges
BEACH = [
    ("balloon", 141, 174, 92, 134),
    ("balloon", 301, 99, 28, 40),
    ("boat", 467, 283, 90, 100),
    ("boat", 253, 309, 27, 30),
    ("kite", 549, 94, 36, 48),
    ("bird", 405, 141, 20, 9),
    ("bird", 441, 59, 6, 2.5),
]


def draw(pen, name, box, colour):
    left, top, right, bottom = box

    def at(*points):
        return [(left + x * (right - left), top + y * (bottom - top)) for x, y in points]

    if name == "balloon":
        pen.polygon(at((0.1, 0.56), (0.9, 0.56), (0.58, 0.84), (0.42, 0.84)), colour)
        pen.ellipse(at((0, 0), (1, 0.72)), colour)
        pen.ellipse(at((0.32, 0), (0.68, 0.8)), "#fbf3e4")
        pen.rectangle(at((0.41, 0.89), (0.59, 1)), "#8a6240")
    elif name == "boat":
        pen.polygon(at((0.52, 0), (0.52, 0.74), (0.95, 0.74)), "white")
        pen.polygon(at((0.47, 0.12), (0.47, 0.74), (0.1, 0.74)), colour)
        pen.polygon(at((0, 0.8), (1, 0.8), (0.84, 1), (0.16, 1)), "#8a6240")
    elif name == "kite":
        pen.polygon(at((0.5, 0), (1, 0.36), (0.5, 1), (0, 0.36)), colour)
    elif name == "bird":
        pen.line(at((0, 0.3), (0.25, 0), (0.5, 1), (0.75, 0), (1, 0.3)), "#30363d", 3)
    else:
        pen.line(at((0, 0), (0.3, 0.9), (0.5, 1), (0.7, 0.9), (1, 0)), "#30363d", 3)


def scatter(rng, width, height, counts):
    """(name, cx, cy, w, h) in pixels: boats on the sea, the rest in the sky."""
    shapes = {"balloon": (70, 1.45), "boat": (45, 1.1), "kite": (24, 1.35), "bird": (10, 0.45)}
    things = []
    for name, count in zip(shapes, counts, strict=True):
        for _ in range(count):
            w = min(shapes[name][0] * rng.lognormvariate(0, 0.45), height / 3)
            h = w * shapes[name][1] * rng.uniform(0.9, 1.1)
            low, high = (0.66, 0.82) if name == "boat" else (h / 2 / height, 0.5)
            cx, cy = rng.uniform(w / 2, width - w / 2), rng.uniform(low, high) * height
            things.append((name, cx, cy, w, h))
    return things


def write(split, stem, size, things):
    width, height = size
    image = Image.new("RGB", (width * SCALE, height * SCALE), "#cfe6f7")
    pen = ImageDraw.Draw(image)
    pen.rectangle((0, image.height * 0.7, *image.size), "#7fb8d8")
    pen.rectangle((0, image.height * 0.92, *image.size), "#ecdcb0")
    rows = []
    for i, (name, cx, cy, w, h) in enumerate(things):
        box = [side * SCALE for side in (cx - w / 2, cy - h / 2, cx + w / 2, cy + h / 2)]
        draw(pen, name, box, COLOURS[i % len(COLOURS)])
        values = (cx / width, cy / height, w / width, h / height)
        rows.append(" ".join([str(NAMES.index(name)), *(f"{value:.6f}" for value in values)]))
    if stem == "harbour":
        rows += [rows[0], "1 320 300 48 52"]  # a duplicate, and a box in pixels
    for kind in ("images", "labels"):
        (ROOT / kind / split).mkdir(parents=True, exist_ok=True)
    image.reduce(SCALE).quantize(64).save(ROOT / "images" / split / f"{stem}.png", optimize=True)
    (ROOT / "labels" / split / f"{stem}.txt").write_text("".join(row + "\n" for row in rows))


def main():
    rng = random.Random(0)
    write("train", "beach", (640, 420), BEACH)
    write("train", "festival", (960, 540), scatter(rng, 960, 540, (9, 2, 6, 3)))
    write("train", "flock", (1280, 720), scatter(rng, 1280, 720, (1, 12, 8, 30)))
    cable = ("cable", 320, 120, 560, 9)
    write("train", "harbour", (640, 480), [*scatter(rng, 640, 480, (0, 7, 0, 4)), cable])
    write("val", "kites", (480, 640), scatter(rng, 480, 640, (1, 1, 9, 2)))
    write("val", "calm", (640, 480), [])
    (ROOT / "data.yaml").write_text(
        "# Drawn by examples/make_sample.py.\n"
        f"train: images/train\nval: images/val\nnames: [{', '.join(NAMES)}]\n"
    )


if __name__ == "__main__":
    main()

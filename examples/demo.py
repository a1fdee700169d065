"""Start the service, assign three labels over gRPC, show the result, and stop."""

import json
import subprocess
import sys
from pathlib import Path

from assign_client import Client
from assign_core import Head

TARGETS = [
    # image, class, cx, cy, w, h
    [0, 2, 0.955, 0.646, 0.091, 0.135],
    [0, 0, 0.503, 0.503, 0.004, 0.004],  # under 3 pixels a side
    [1, 1, 0.310, 0.420, 0.600, 0.500],
]
SERVE = [Path(sys.executable).with_name("labelassign"), "serve", "--device", "cpu"]
FREE_PORT = ["--listen", "127.0.0.1:0", "--metrics", "off"]

print("Starting the service (its first start compiles the kernels)...", flush=True)
with subprocess.Popen([*SERVE, *FREE_PORT], stderr=subprocess.PIPE, text=True) as server:
    try:
        for line in server.stderr:
            if '"serving"' in line:
                break
            print(line, end="", file=sys.stderr)
        else:
            sys.exit("The service did not start.")
        with Client(json.loads(line)["listen"]) as client:
            result = client.assign(TARGETS, [(80, 80), (40, 40), (20, 20)], Head.preset("yolov5"))
    finally:
        server.terminate()
        server.communicate()

print("\nstride  label  image  anchor  row  column  class  tbox")
for stride, level in zip(result.head.strides, result.levels, strict=True):
    for b, a, gj, gi, tcls, src, tbox, _ in zip(*level, strict=True):
        box = " ".join(f"{value:6.2f}" for value in tbox)
        print(f"{stride:6} {src:6} {b:6} {a:7} {gj:4} {gi:7} {tcls:6}  {box}")
print(f"\nLabels that no anchor trains on: {result.unmatched.tolist()}")

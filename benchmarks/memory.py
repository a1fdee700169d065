"""Peak resident memory, which unlike tracemalloc sees torch's too. Needs Linux and glibc."""

import ctypes
import re
from pathlib import Path


def peak_rise(call):
    """The most bytes by which `call()` raises the resident set."""
    ctypes.CDLL(None).malloc_trim(0)  # or the call would reuse freed pages unseen
    Path("/proc/self/clear_refs").write_text("5")  # resets the high-water mark
    before, _kept = _high_water(), call()
    return _high_water() - before


def _high_water():
    return 1024 * int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1])

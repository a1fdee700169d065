"""Which devices a server uses. Finding out does not import torch into this process."""

import ctypes
import multiprocessing
import re
from concurrent.futures import ProcessPoolExecutor
from importlib.util import find_spec

from assign_server.logs import fields, log
from assign_server.settings import Settings, StartupError


def gpu_count() -> int:
    """As the CUDA driver sees it, so CUDA_VISIBLE_DEVICES applies."""
    try:
        driver = ctypes.CDLL("libcuda.so.1")
    except OSError:
        return 0
    count = ctypes.c_int()
    return 0 if driver.cuInit(0) or driver.cuDeviceGetCount(ctypes.byref(count)) else count.value


def devices_by_worker(settings: Settings) -> list[list[str]]:
    """The torch devices of each worker process. No GPU has two owners."""
    device, backend, workers = settings.device, settings.backend, settings.workers
    if backend not in ("auto", "numba", "torch"):
        raise StartupError(f"--backend is {backend!r}; it must be auto, numba or torch")
    if not re.fullmatch(r"auto|cpu|cuda|cuda:\d+(,cuda:\d+)*", device):
        raise StartupError(f"--device is {device!r}; it must be auto, cpu, cuda or cuda:N,...")
    asked = device.startswith("cuda")
    if asked and backend == "numba":
        raise StartupError(f"--device {device} needs the torch backend; Numba runs on the CPU")
    has_torch = find_spec("torch") is not None
    if (asked or backend == "torch") and not has_torch:
        wish = f"--device {device}" if asked else "--backend torch"
        raise StartupError(f"{wish} needs torch, which comes with labelassign's 'torch' extra")

    found = 0 if device == "cpu" or backend == "numba" else gpu_count()
    gpus = [f"cuda:{i}" for i in range(found)]
    if asked:
        wanted = gpus if device == "cuda" else list(dict.fromkeys(device.split(",")))
        if not gpus or not set(wanted) <= set(gpus):
            raise StartupError(f"--device {device}: the CUDA driver finds {found or 'no'} GPU(s)")
        gpus = wanted
    elif gpus and not has_torch:
        log.info("there is a GPU, but torch is not installed")
        gpus = []

    if not gpus:
        return [["cpu"] if backend == "torch" else []] * workers
    if (asked or backend == "torch") and workers > len(gpus):
        raise StartupError(f"--workers {workers} is more than the {len(gpus)} GPU(s) to own")
    return [gpus[i::workers] for i in range(workers)]


def worthwhile(names: list[str], settings: Settings) -> dict[str, float]:
    """The devices to start, each with the least work (labels times anchors) that it should get."""
    if not (names and settings.device == settings.backend == "auto"):
        return dict.fromkeys(names, 0)
    # In a process of its own, so that a GPU that is not used keeps no memory of ours.
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        verdicts = dict(zip(names, process.map(_trial, names), strict=True))
    for name, verdict in verdicts.items():
        if isinstance(verdict, str):
            log.info("not using a GPU", extra=fields(device=name, reason=verdict))
    return {name: least for name, least in verdicts.items() if not isinstance(least, str)}


def _trial(name: str) -> float | str:
    from assign_server.selfcheck import trial

    return trial(name)

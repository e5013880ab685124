"""softmax on a GPU: our worst error, then GB/s beside eager PyTorch, torch.compile and a device copy.

GB/s counts one read and one write of each entry. Each call is captured in a CUDA graph and timed on the
device, after the cache has been overwritten, so the figures leave out Python's time to launch it.
The run stops early, and says so, rather than pass its time limit.
"""

import sys
import time
from functools import partial
from statistics import geometric_mean, median
from typing import NamedTuple

import numpy as np
import torch

import idealmax
from benchmarks import report
from tests import reference

ENTRIES = 2**26  # even in bfloat16, several times any card's cache
SECONDS = 420
ROUNDS = 25
SLICES_CHECKED = 8
RIVALS = ("eager", "compiled", "copy")


class Case(NamedTuple):
    shape: tuple
    axis: int = -1
    temperature: float | None = None


SHAPES = {
    **{f"rows of {n}": Case((ENTRIES // n, n)) for n in (32, 256, 1024, 4096, 16_384, 32_768, 262_144)},
    **{
        f"{b} × {n}, T=0.7": Case((b, n), -1, 0.7)
        for b, n in ((1, 50_257), (1, 128_256), (8, 128_256), (32, 128_256))
    },
    "axis 0": Case((8192, 8192), 0),
    "NCHW axis 1": Case((16, 21, 256, 256), 1),
}
CASES = {
    f"{dtype} {name}": (dtype, case) for name, case in SHAPES.items() for dtype in ("bfloat16", "float32")
}


def with_torch(x, axis, temperature):
    return torch.softmax(x if temperature is None else x / temperature, axis)


def worst_error(x, y, case):
    """In ULPs, over some slices spread from the first to the last."""

    def sample(tensor):
        rows = tensor.movedim(case.axis, -1).flatten(0, -2)
        chosen = np.unique(np.linspace(0, len(rows) - 1, SLICES_CHECKED).astype(int))
        return rows[chosen].float().cpu().numpy().astype(str(tensor.dtype).removeprefix("torch."))

    return float(reference.answers(sample(x), temperature=case.temperature).ulps("softmax", sample(y)).max())


def device_seconds(run):
    """The median time of `run` on the device."""
    for _ in range(3):
        run()
    graph, filler = torch.cuda.CUDAGraph(), torch.empty(ENTRIES, device="cuda")
    with torch.cuda.graph(graph):
        run()
    events = [[torch.cuda.Event(enable_timing=True) for _ in range(2)] for _ in range(ROUNDS)]
    for start, end in events:
        filler.zero_()
        start.record()
        graph.replay()
        end.record()
    torch.cuda.synchronize()
    return median(start.elapsed_time(end) for start, end in events) / 1000


def measure(dtype, case, device="cuda", seconds=device_seconds, compiler=torch.compile):
    """The error, and each contender's GB/s."""
    torch.manual_seed(0)
    x = (4 * torch.randn(case.shape, device=device)).to(getattr(torch, dtype))
    ours = partial(idealmax.softmax, x, case.axis, temperature=case.temperature)
    error = worst_error(x, ours(), case)
    if error > reference.BOUND[dtype]:
        sys.exit(f"{dtype} {case}: {error:.3g} ULP off, which passes the bound of {reference.BOUND[dtype]}")
    torch.compiler.reset()  # past a few shapes, torch.compile would fall back to eager
    runs = {
        "idealmax": ours,
        "eager": partial(with_torch, x, case.axis, case.temperature),
        "compiled": partial(compiler(with_torch, dynamic=False), x, case.axis, case.temperature),
        "copy": partial(torch.empty_like(x).copy_, x),
    }
    return {"ulps": error} | {name: 2 * x.nbytes / seconds(run) / 1e9 for name, run in runs.items()}


def tabulate(cases, measure):
    """Print a row for each case, then our speed over each rival's. Returns both."""
    rows, width, started = {}, max(map(len, cases)), time.monotonic()
    print(" " * width + "".join(f"{title:>10}" for title in ("ULP", "idealmax", *RIVALS)))
    for name, case in cases.items():
        if time.monotonic() - started > SECONDS:
            print(f"Out of time before {name!r}. Name the remaining cases to run them.")
            break
        rows[name] = measure(*case)
        print(f"{name:{width}}" + "".join(f"{figure:10.2f}" for figure in rows[name].values()), flush=True)
    ratios = {
        rival: geometric_mean(row["idealmax"] / row[rival] for row in rows.values()) for rival in RIVALS
    }
    print("Geometric mean: " + ", ".join(f"{ratio:.2f}× {rival}" for rival, ratio in ratios.items()))
    return {"cases": rows, "ratios": ratios}


def main():
    arguments = report.parser(__doc__).parse_args()
    cases = {name: CASES[name] for name in report.chosen(CASES, arguments)}
    if not torch.cuda.is_available():
        sys.exit("This benchmark needs a CUDA GPU, and PyTorch sees none.")
    print(gpu := torch.cuda.get_device_name())
    report.save(arguments, gpu=gpu, **tabulate(cases, measure))


if __name__ == "__main__":
    main()

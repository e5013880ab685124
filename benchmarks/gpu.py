"""Everything that needs a GPU: its tests, the search for the worst error, and the timings.

`--json` is rewritten after each result, so a run that is cut short keeps what it has. The parts are:

tests     pytest tests/gpu
search    the core's worst float32 errors, for each shape of work
softmax   GB/s, counting one read and one write of each entry, beside eager PyTorch, torch.compile and a copy.
          Each call is captured in a CUDA graph and timed on the device with a cold cache, so without Python.
calls     microseconds per call in a loop, Python included, beside eager PyTorch
layer     linear_cross_entropy's milliseconds and MiB, forward and backward, beside PyTorch's own losses
"""

import os
import subprocess
import sys
import time
from functools import partial
from pathlib import Path
from statistics import geometric_mean, median
from typing import NamedTuple

import numpy as np
import torch
from torch.nn import functional

import idealmax
from benchmarks import output_layer, report

TESTS = Path(__file__).parent.parent / "tests"
sys.path.append(str(TESTS))
import reference  # noqa: E402
import search  # noqa: E402

DEVICE = "cuda"
ENTRIES = 2**26  # even in bfloat16, several times any card's cache
SECONDS = 450
ROUNDS = 15
SLICES_CHECKED = 8
RIVALS = ("eager", "compiled", "copy")
DTYPES = ("bfloat16", "float32")


class Case(NamedTuple):
    shape: tuple
    axis: int = -1
    temperature: float | None = None


LENGTHS = (32, 256, 1024, 1501, 4096, 11_000, 16_384, 20_000, 32_768, 50_257, 262_144)
VOCABULARIES = ((1, 50_257), (1, 128_256), (8, 128_256), (32, 128_256))
SHAPES = {
    **{f"rows of {n}": Case((ENTRIES // n, n)) for n in LENGTHS},
    **{f"{b} × {n}, T=0.7": Case((b, n), -1, 0.7) for b, n in VOCABULARIES},
    "axis 0": Case((8192, 8192), 0),
    "NCHW axis 1": Case((16, 21, 256, 256), 1),
}
CALLS = [
    ("softmax", (8, 1000)),
    ("cross_entropy", (8, 1000)),
    ("cross_entropy", (4096, 1000)),
    ("cross_entropy", (4096, 50_257)),
    ("cross_entropy", (16, 21, 256, 256)),
    ("log_softmax", (4096, 50_257)),
]
LAYERS = [(4096, 768, 50_257), (4096, 4096, 128_256)]  # tokens, width and classes
SEARCHED = {"rows": (203, -1), "split rows": (40_003, -1), "columns": (24, 0), "split columns": (3000, 0)}
SEARCH_EFFORT = {"batch": 512, "rounds": 30}


def run_tests():
    workers = min(os.cpu_count() or 1, 12)
    command = [sys.executable, "-m", "pytest", "-q", "--tb=short", "-n", str(workers), str(TESTS / "gpu")]
    return {"exit status": subprocess.run(command).returncode}


def worst_found(name, length, axis):
    def on_device(x, axis):
        return getattr(idealmax, name)(torch.from_numpy(x).to(DEVICE), axis, temperature=0.7).cpu().numpy()

    found = search.worst(
        name, search.laid_out(on_device, length, axis), "float32", temperature=0.7, **SEARCH_EFFORT
    )
    return {"ulps": found.error}


def with_torch(x, axis, temperature):
    return torch.softmax(x if temperature is None else x / temperature, axis)


def worst_error(x, y, case):
    """In ULPs, over some slices spread from the first to the last."""

    def sample(tensor):
        rows = tensor.movedim(case.axis, -1).flatten(0, -2)
        chosen = np.unique(np.linspace(0, len(rows) - 1, SLICES_CHECKED).astype(int))
        return rows[chosen].float().cpu().numpy().astype(str(tensor.dtype).removeprefix("torch."))

    return float(reference.answers(sample(x), temperature=case.temperature).ulps("softmax", sample(y)).max())


def device_seconds(runs):
    """Each run's median time on the device. They take turns, so that all meet the same clocks."""
    graphs, filler = {}, torch.ones(ENTRIES // 2, device=DEVICE)
    for name, run in runs.items():
        run()
        with torch.cuda.graph(graphs.setdefault(name, torch.cuda.CUDAGraph())):
            run()
    events = {name: [] for name in runs}
    for _ in range(ROUNDS):
        for name, graph in graphs.items():
            start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
            filler.sum()
            start.record()
            graph.replay()
            end.record()
            events[name].append((start, end))
    torch.cuda.synchronize()
    return {name: median(a.elapsed_time(b) for a, b in pairs) / 1000 for name, pairs in events.items()}


def logits(shape, dtype):
    torch.manual_seed(0)
    return (4 * torch.randn(shape, device=DEVICE)).to(getattr(torch, dtype))


def bandwidths(dtype, case):
    """The error, and each contender's GB/s. A copy is the faster of the copy engine's and a kernel's."""
    x = logits(case.shape, dtype)
    ours = partial(idealmax.softmax, x, case.axis, temperature=case.temperature)
    torch.compiler.reset()  # past a few shapes, torch.compile would fall back to eager
    runs = {
        "idealmax": ours,
        "eager": partial(with_torch, x, case.axis, case.temperature),
        "compiled": partial(torch.compile(with_torch, dynamic=False), x, case.axis, case.temperature),
        "copy": x.clone,
        "kernel": x.neg,
    }
    seconds = device_seconds(runs)
    seconds["copy"] = min(seconds["copy"], seconds.pop("kernel"))
    return {"ulps": worst_error(x, ours(), case)} | {
        name: 2 * x.nbytes / s / 1e9 for name, s in seconds.items()
    }


def loop_microseconds(run, rounds=None):
    times = []
    for _ in range(rounds or ROUNDS):
        torch.cuda.synchronize()
        start = time.perf_counter()
        for _ in range(ROUNDS):
            run()
        torch.cuda.synchronize()
        times.append((time.perf_counter() - start) / ROUNDS * 1e6)
    return median(times)


def call_times(name, shape):
    """In bfloat16. All but softmax are timed with their backward pass."""
    x = logits(shape, "bfloat16").requires_grad_(name != "softmax")
    target = torch.randint(shape[1], (shape[0], *shape[2:]), device=DEVICE)
    if name == "cross_entropy":
        calls = partial(idealmax.cross_entropy, x, target, 1), partial(functional.cross_entropy, x, target)
    else:
        calls = partial(getattr(idealmax, name), x, 1), partial(getattr(torch, name), x, 1)
    dy = torch.ones_like(calls[0]())
    runs = [
        (lambda call=call: torch.autograd.grad(call(), x, dy)) if x.requires_grad else call for call in calls
    ]
    return dict(zip(("idealmax", "eager"), map(loop_microseconds, runs), strict=True))


def layer_costs(name, tokens, width, classes):
    """In bfloat16. The memory is the peak beyond the inputs and their gradients."""
    h, w = (
        logits((rows, width), "bfloat16").mul_(0.35 * width**-0.25).requires_grad_()
        for rows in (tokens, classes)
    )
    target = torch.randint(classes, (tokens,), device=DEVICE)

    def run():
        return torch.autograd.grad(output_layer.LOSSES[name](h, w, target), (h, w))

    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated() + h.nbytes + w.nbytes
    milliseconds = loop_microseconds(run, 3) / 1000
    return {"ms": milliseconds, "MiB": (torch.cuda.max_memory_allocated() - before) / 2**20}


def cases():
    searches = {
        f"search {name} {work}": partial(worst_found, name, *layout)
        for name in reference.FUNCTIONS
        for work, layout in SEARCHED.items()
    }
    timings = {
        f"softmax {dtype} {name}": partial(bandwidths, dtype, case)
        for name, case in SHAPES.items()
        for dtype in DTYPES
    }
    calls = {f"calls {name} {shape}": partial(call_times, name, shape) for name, shape in CALLS}
    layers = {
        f"layer {sizes} {name}": partial(layer_costs, name, *sizes)
        for sizes in LAYERS
        for name in output_layer.LOSSES
    }
    return {"tests": run_tests} | searches | timings | calls | layers


def run(chosen, save):
    """Print and save each case's figures. Returns the names of those that failed."""
    rows, ratios, started = {}, {}, time.monotonic()
    for name, measure in chosen.items():
        if time.monotonic() - started > SECONDS:
            print(f"Out of time before {name!r}. Name the remaining cases to run them.")
            break
        rows[name] = measure()
        print(f"{name:44}", *(f"{title} {figure:8.2f} " for title, figure in rows[name].items()), flush=True)
        if timed := [row for row in rows.values() if "copy" in row]:
            ratios = {
                rival: geometric_mean(row["idealmax"] / row[rival] for row in timed) for rival in RIVALS
            }
        save(cases=rows, ratios=ratios)
    print(
        "Geometric means of softmax's speed:", *(f"{ratio:.2f}× {rival}" for rival, ratio in ratios.items())
    )
    bounds = {name: reference.BOUND["bfloat16" if "bfloat16" in name else "float32"] for name in rows}
    return [name for name, row in rows.items() if row.get("exit status") or row.get("ulps", 0) > bounds[name]]


def main():
    arguments, available = report.parser(__doc__).parse_args(), cases()
    chosen = {name: available[name] for name in report.chosen(available, arguments)}
    if not torch.cuda.is_available():
        sys.exit("This benchmark needs a CUDA GPU, and PyTorch sees none.")
    print(gpu := torch.cuda.get_device_name())
    if failed := run(chosen, partial(report.save, arguments, gpu=gpu)):
        sys.exit("Failed: " + "; ".join(failed))


if __name__ == "__main__":
    main()

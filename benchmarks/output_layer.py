"""The output layer and its loss, forward and backward in float32: seconds, and MiB beyond the gradients.

"products" is the three matrix products alone, into memory that is already there, at the block size that suits
them best. Each contender runs in a process of its own, so that its peak memory is its own.
"""

import multiprocessing
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from functools import partial

import torch
from torch.nn import functional

import idealmax
from benchmarks import report

CLASSES = 50_257
WIDTHS = (64, 768)

LOSSES = {
    "idealmax": idealmax.linear_cross_entropy,
    "F.cross_entropy": lambda h, w, target: functional.cross_entropy(h @ w.T, target),
}
if hasattr(functional, "linear_cross_entropy"):
    LOSSES["F.linear_cross_entropy"] = functional.linear_cross_entropy
    LOSSES["the same, in chunks"] = lambda h, w, target: functional.linear_cross_entropy(
        h, w, target, options=torch.nn.LinearCrossEntropyOptions()
    )


def problem(tokens, width):
    torch.manual_seed(0)
    h, w = torch.randn(tokens, width), torch.randn(CLASSES, width).mul_(2 * width**-0.5)
    return h, w, torch.randint(CLASSES, (tokens,))


def best_time(run, seconds=2, least=2):
    """Of at least `least` runs, since the first may meet memory that the machine has never touched."""
    times = []
    while len(times) < least or sum(times) < seconds:
        start = time.perf_counter()
        run()
        times.append(time.perf_counter() - start)
    return min(times)


def products(tokens, width):
    h, w, _ = problem(tokens, width)
    dh, dw = torch.zeros_like(h), torch.zeros_like(w)

    def run(logits, count):
        for first in range(0, count, len(logits)):
            rows = slice(first, first + len(logits))
            block = torch.mm(h[rows], w.T, out=logits[: len(h[rows])])
            torch.mm(block, w, out=dh[rows])
            dw.addmm_(block.T, h[rows])

    pitch = CLASSES + -CLASSES % 32  # rows that begin on a cache line are written sooner
    blocks = [torch.zeros(size, pitch)[:, :CLASSES] for size in (64, 128, 256, 512, 1024)]
    fastest = min(blocks, key=lambda logits: best_time(partial(run, logits, min(tokens, 1024)), 0.3, 1))
    return {"seconds": best_time(partial(run, fastest, tokens))}


def peak_mebibytes():
    import resource  # which Windows lacks

    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)


def contender(name, tokens, width):
    h, w, target = problem(tokens, width)
    losses = []

    def run(h, w, target):
        h, w = h.detach().requires_grad_(), w.detach().requires_grad_()
        (loss := LOSSES[name](h, w, target)).backward()
        losses.append(loss.item())

    run(h[:4, :2], w[:, :2], target[:4])  # imports, and loads the kernels
    before = peak_mebibytes() + (h.nbytes + w.nbytes) / 2**20
    seconds = best_time(partial(run, h, w, target))
    return {"seconds": seconds, "mebibytes": peak_mebibytes() - before, "loss": losses[-1]}


def apart(function, *arguments):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def main():
    parser = report.parser(__doc__)
    parser.add_argument("--tokens", type=int, default=4096)
    arguments, rows = parser.parse_args(), {}
    cases = {f"width {width}, {name}": (name, width) for width in WIDTHS for name in LOSSES}
    print(f"{arguments.tokens} tokens, {CLASSES} classes, {torch.get_num_threads()} threads")
    print(f"{'':36}{'seconds':>9}{'/ products':>12}{'MiB':>8}{'loss':>11}")
    for case in report.chosen(cases, arguments):
        name, width = cases[case]
        if (bare := f"width {width}, products") not in rows:
            rows[bare] = apart(products, arguments.tokens, width)
            print(f"{bare:36}{rows[bare]['seconds']:9.3f}", flush=True)
        row = rows[case] = apart(contender, name, arguments.tokens, width)
        ratio = row["seconds"] / rows[bare]["seconds"]
        print(
            f"{case:36}{row['seconds']:9.3f}{ratio:12.2f}{row['mebibytes']:8.0f}{row['loss']:11.6f}",
            flush=True,
        )
    report.save(arguments, cases=rows)


if __name__ == "__main__":
    main()

"""Default threading on a busy machine, as a multiple of the one-thread time there. Lower is better.

`rivals` has another process spinning on every core. `pool` has a `multiprocessing` worker on every core, all
calling softmax. The times are means, since a stalled call counts.
"""

import multiprocessing
import time
from statistics import median

import idealmax
from benchmarks import report
from benchmarks.logits import logits

SHAPES = ((1, 50_257), (256, 1000), (16, 50_257), (4_000_000,))
ROUNDS, SECONDS = 11, 0.3


def spin():
    while True:
        pass


def mean_time(shape, threads):
    idealmax.set_num_threads(threads)
    x = logits("normal", shape)
    idealmax.softmax(x)
    calls, start = 0, time.perf_counter()
    while (elapsed := time.perf_counter() - start) < SECONDS:
        idealmax.softmax(x)
        calls += 1
    return elapsed / calls


def among_rivals(shape, cores):
    rivals = [multiprocessing.Process(target=spin, daemon=True) for _ in range(cores)]
    for rival in rivals:
        rival.start()
    ratios = [mean_time(shape, cores) / mean_time(shape, 1) for _ in range(ROUNDS)]
    for rival in rivals:
        rival.terminate()
        rival.join()
    return median(ratios)


def in_pool(shape, cores):
    with multiprocessing.Pool(cores) as pool:

        def total(threads):
            return sum(pool.starmap(mean_time, [(shape, threads)] * cores, chunksize=1))

        return median([total(cores) / total(1) for _ in range(ROUNDS)])


def main():
    arguments, cores = report.parser(__doc__).parse_args(), idealmax.get_num_threads()
    cases = {
        f"{setting} {'x'.join(map(str, shape))}": (measure, shape)
        for setting, measure in (("rivals", among_rivals), ("pool", in_pool))
        for shape in SHAPES
    }
    ratios = {}
    for name in report.chosen(cases, arguments):
        measure, shape = cases[name]
        ratios[name] = measure(shape, cores)
        print(f"{name:20}{ratios[name]:6.2f}", flush=True)
    idealmax.set_num_threads(cores)
    report.save(arguments, ratios=ratios)


if __name__ == "__main__":
    main()

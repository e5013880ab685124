"""Seconds from the start of a process to its first result, with an empty and with a warm compile cache."""

import compileall
import os
import subprocess
import sys
import time
from statistics import median
from tempfile import TemporaryDirectory

import idealmax
from benchmarks import report

CALL = "import idealmax, numpy as np; idealmax.{}"
CASES = {
    "import numpy": "import numpy",
    "SciPy, a list of four": "import scipy.special; scipy.special.softmax([1.1, 5.0, 2.8, 7.3])",
    "import idealmax": "import idealmax",
    "a list of four": CALL.format("softmax([1.1, 5.0, 2.8, 7.3])"),
    "float32 rows": CALL.format("softmax(np.ones((256, 1000), 'f4'))"),
    "vocabulary rows": CALL.format("softmax(np.ones((16, 50257), 'f4'))"),
    "vocabulary rows, temperature": CALL.format("softmax(np.ones((16, 50257), 'f4'), temperature=0.7)"),
    "one long slice": CALL.format("logsumexp(np.ones(4_000_000, 'f4'))"),
    "first axis": CALL.format("log_softmax(np.ones((21, 10000), 'f4'), 0)"),
}


def seconds_to_result(code, cache):
    """The time until the child prints, so that its exit does not count."""
    command, start = [sys.executable, "-c", f"{code}; print(flush=True)"], time.perf_counter()
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, env=os.environ | {"IDEALMAX_CACHE_DIR": cache}
    ) as child:
        child.stdout.readline()
        seconds = time.perf_counter() - start
    if child.returncode:
        sys.exit(f"This failed: {code}")
    return seconds


def main():
    arguments, rows = report.parser(__doc__).parse_args(), []
    compileall.compile_dir(idealmax.__path__[0], quiet=1)  # as pip has done for the peers
    print(f"{'Seconds to the first result':30}{'cold':>7}{'warm':>7}")
    for name in report.chosen(CASES, arguments):
        with TemporaryDirectory() as cache:
            cold, *warm = (seconds_to_result(CASES[name], cache) for _ in range(8))
        print(f"{name:30}{cold:7.3f}{median(warm):7.3f}", flush=True)
        rows.append({"case": name, "cold_seconds": cold, "warm_seconds": median(warm)})
    report.save(arguments, cases=rows)


if __name__ == "__main__":
    main()

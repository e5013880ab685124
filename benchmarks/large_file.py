"""Time the command on a large .npy file against copying the file, and measure its memory.

    python benchmarks/large_file.py --gib 4 --folder /a/disk/with/room/for/two/files

"own" is the peak of the memory that no file backs. "resident" also counts mapped files and libraries.
The command's time includes its start-up. Neither it nor the copy waits for the disk to finish writing.
"""

import argparse
import math
import os
import shutil
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import numpy as np
import psutil

MIB = 2**20


def layouts(entries):
    """Name: shape, whether it is in Fortran order, and the axes to time."""
    side = math.isqrt(entries)
    return {
        "square": ((side, side), False, (1, 0)),
        "fortran": ((side, side), True, (1, 0)),
        "tall": ((entries // 1024, 1024), False, (1, 0)),
        "thin": ((entries // 8, 8), False, (1, 0)),
        "vector": ((entries,), False, (0,)),
    }


def write_input(path, shape, fortran):
    block = 5 * np.random.default_rng(0).standard_normal(1_000_003, np.float32)
    entries = math.prod(shape)
    with path.open("wb") as file:
        np.lib.format.write_array_header_1_0(file, {"descr": "<f4", "fortran_order": fortran, "shape": shape})
        for start in range(0, entries, block.size):
            file.write(block[: entries - start])


def settle(output):
    """Let no earlier run's writing slow the next."""
    output.unlink(missing_ok=True)
    if hasattr(os, "sync"):
        os.sync()


def time_copy(source, output):
    settle(output)
    start = time.perf_counter()
    shutil.copyfile(source, output)
    return time.perf_counter() - start


def run_command(source, output, axis):
    """Seconds, and the peaks of own and resident memory in MiB, sampled every 10 ms."""
    settle(output)
    own = resident = 0
    start = time.perf_counter()
    process = psutil.Popen(
        [sys.executable, "-m", "idealmax", "softmax", source, f"--axis={axis}", "-o", output]
    )
    while process.poll() is None:
        with suppress(psutil.Error):
            memory = process.memory_info()
            own, resident = max(own, memory.rss - getattr(memory, "shared", 0)), max(resident, memory.rss)
        time.sleep(0.01)
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, process.args)
    return time.perf_counter() - start, own / MIB, resident / MIB


def check(output, axis):
    y = np.load(output, mmap_mode="r")
    last = np.moveaxis(y, axis, -1)[(-1,) * (y.ndim - 1)]
    assert abs(last.sum(dtype=np.float64) - 1) < 1e-6


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--gib", type=float, default=4, help="the file's size (default: 4)")
    parser.add_argument("--folder", help="where the files go (default: the temporary folder)")
    parser.add_argument(
        "--layout", action="append", choices=layouts(0), help="may be repeated (default: all)"
    )
    parser.add_argument("--repeat", type=int, default=2, help="the fastest run counts (default: 2)")
    args = parser.parse_args()
    print("| file | shape | axis | copy s | command s | speed / copy's | own MiB | resident MiB |")
    print("|---|---|---|---|---|---|---|---|")
    with tempfile.TemporaryDirectory(dir=args.folder) as folder:
        source, output = Path(folder, "x.npy"), Path(folder, "y.npy")
        for name, (shape, fortran, axes) in layouts(int(args.gib * 2**28)).items():
            if args.layout and name not in args.layout:
                continue
            write_input(source, shape, fortran)
            copy = min(time_copy(source, output) for _ in range(args.repeat))
            for axis in axes:
                seconds, own, resident = np.array(
                    [run_command(source, output, axis) for _ in range(args.repeat)]
                ).T
                check(output, axis)
                fastest = seconds.min()
                print(
                    f"| {name} | {shape} | {axis} | {copy:.2f} | {fastest:.2f} | {copy / fastest:.2f} "
                    f"| {own.max():.0f} | {resident.max():.0f} |",
                    flush=True,
                )


if __name__ == "__main__":
    main()

"""What every benchmark's command shares: its arguments, and JSON that says where the figures came from."""

import argparse
import json
import platform
import sys
from importlib.metadata import distributions
from pathlib import Path

import idealmax

LIBRARIES = ("idealmax", "numpy", "llvmlite", "scipy", "torch", "triton", "jax", "onnxruntime", "entmax")


def parser(description):
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("filter", nargs="?", default="", help="run only the cases whose name contains this")
    parser.add_argument("--json", type=Path, metavar="FILE", help="also write the figures to this file")
    return parser


def chosen(names, arguments):
    """The names that the filter keeps."""
    kept = [name for name in names if arguments.filter in name]
    if not kept:
        sys.exit(f"No case contains {arguments.filter!r}. The cases are:\n" + "\n".join(names))
    return kept


def save(arguments, **figures):
    if arguments.json:
        from llvmlite.binding import get_host_cpu_name

        setting = {
            "cpu": f"{platform.machine()} {get_host_cpu_name()}",
            "threads": idealmax.get_num_threads(),
            "python": platform.python_version(),
            "versions": {d.name: d.version for d in distributions() if d.name in LIBRARIES},
        }
        arguments.json.write_text(json.dumps(setting | figures, indent=1) + "\n")

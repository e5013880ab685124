"""Run the tests on the oldest releases that pyproject.toml allows, or on the newest that can be had.

    python tools/try_versions.py oldest|newest [pytest's arguments]

It needs micromamba, since conda-forge has small CPU builds of every PyTorch. The environment is kept in
.venv-oldest or .venv-newest. Triton is left out, and with it the GPU's tests.
"""

import os
import re
import subprocess
import sys
import tomllib
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
NEWEST_PYTHON = "3.13"
"""The newest for which conda-forge builds the newest PyTorch."""


def main(which, *pytest_arguments):
    project = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
    extras = (
        wanted
        for name, wanted in project["optional-dependencies"].items()
        if name not in ("bench", "gpu", "lint")
    )
    listed = [*project["dependencies"], *(requirement for extra in extras for requirement in extra)]
    listed = [requirement for requirement in listed if not re.match(r"idealmax|torch==", requirement)]

    def pinned(requirement):
        return (
            requirement.replace(">=", "==") + ".*"
            if which == "oldest" and ">=" in requirement
            else requirement
        )

    (torch,) = (pinned(requirement) for requirement in listed if requirement.startswith("torch"))
    others = [pinned(requirement) for requirement in listed if not requirement.startswith("torch")]
    others += ["pyparsing<3.3"] * (which == "oldest")  # a later one warns about the oldest Matplotlib
    python = "python" + (pinned(project["requires-python"]) if which == "oldest" else f"={NEWEST_PYTHON}")
    folder = ROOT / f".venv-{which}"
    if not folder.exists():
        run(
            "micromamba",
            "create",
            "-qy",
            "-p",
            folder,
            "-c",
            "conda-forge",
            python,
            "pip",
            torch.replace("torch", "pytorch-cpu"),
        )
    interpreter = folder / ("python.exe" if os.name == "nt" else "bin/python")
    run(interpreter, "-m", "pip", "install", "--quiet", *["--upgrade"] * (which == "newest"), *others)
    run(interpreter, "-m", "pip", "install", "--quiet", "--no-deps", "--editable", ROOT)
    run(interpreter, "-m", "pytest", *(pytest_arguments or ("-n", "auto")))


def run(*command):
    if status := subprocess.run(command, cwd=ROOT).returncode:
        sys.exit(status)


if __name__ == "__main__":
    if sys.argv[1:2] not in (["oldest"], ["newest"]):
        sys.exit(__doc__)
    main(*sys.argv[1:])

"""The disk cache of compiled kernels, and the generated coefficients."""

import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import idealmax
from idealmax.rules import coefficients

CALL = """
    import numpy as np, idealmax
    from numba.core.event import install_recorder

    with install_recorder("numba:compile") as recorder:
        results = [idealmax.softmax(np.array([0, 1], dtype))[1] for dtype in {dtypes}]
    print(int(bool(recorder.buffer)), *(f"{{result:.4f}}" for result in results))
"""
ONE = CALL.format(dtypes=["f4"])


def test_a_change_to_any_source_of_a_kernel_is_noticed(python, tmp_path):
    shutil.copytree(Path(idealmax.__file__).parent, tmp_path / "idealmax", ignore=lambda *_: ["__pycache__"])
    settings = {"PYTHONPATH": str(tmp_path), "NUMBA_CACHE_DIR": str(tmp_path / "cache")}
    assert python(ONE, **settings) == "1 0.7311"
    assert python(ONE, **settings) == "0 0.7311"
    with (tmp_path / "idealmax/rules/coefficients.py").open("a") as file:
        file.write("LOG2_E = (1.0, 0.0)\n")
    assert python(ONE, **settings) == "1 0.6667"


def test_racing_processes_leave_a_sound_cache(python, tmp_path):
    def run(dtypes):
        return python(CALL.format(dtypes=dtypes), NUMBA_CACHE_DIR=str(tmp_path))

    with ThreadPoolExecutor(3) as pool:
        assert all(
            line.endswith("0.7311 0.7311")
            for line in pool.map(run, [["f4", "f8"], ["f8", "f4"], ["f4", "f8"]])
        )
    assert run(["f4", "f8"]) == "0 0.7311 0.7311"


def test_a_damaged_cache_is_written_again(python, tmp_path):
    python(ONE, NUMBA_CACHE_DIR=str(tmp_path))
    for suffix in ("nbc", "nbi"):
        (file,) = tmp_path.rglob(f"*Softmax*.{suffix}")
        file.write_bytes(file.read_bytes()[:50])
        assert python(ONE, NUMBA_CACHE_DIR=str(tmp_path)) == "1 0.7311"
    assert python(ONE, NUMBA_CACHE_DIR=str(tmp_path)) == "0 0.7311"


def test_no_folder_is_writable(python, tmp_path):
    """A file stands where each cache folder would be made, which stops the superuser too."""
    shutil.copytree(Path(idealmax.__file__).parent, tmp_path / "idealmax", ignore=lambda *_: ["__pycache__"])
    (blocked := tmp_path / "idealmax/cpu/__pycache__").touch()
    settings = dict.fromkeys(("NUMBA_CACHE_DIR", "XDG_CACHE_HOME", "HOME"), str(blocked))
    assert python(ONE, PYTHONPATH=str(tmp_path), **settings) == "1 0.7311"
    assert not list(tmp_path.rglob("*.nbi"))


def test_the_coefficients_are_what_the_script_makes(python):
    script = Path(__file__).parents[2] / "tools/fit_coefficients.py"
    made = python(f"import runpy; print(runpy.run_path({str(script)!r})['source']())")
    assert made == Path(coefficients.__file__).read_text(encoding="utf-8").strip()

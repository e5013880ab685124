"""The disk cache of compiled kernels, and the generated coefficients."""

import os
import shutil
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import idealmax
from idealmax.core import coefficients
from idealmax.cpu import cache

# It prints whether it compiled anything, then the results.
CALL = """
    import numpy as np, idealmax
    from llvmlite.binding import TargetMachine

    compiled, emit = [], TargetMachine.emit_object
    TargetMachine.emit_object = lambda *arguments: compiled.append(1) or emit(*arguments)
    results = [idealmax.softmax(np.array([0, 1], dtype))[1] for dtype in {dtypes}]
    print(int(bool(compiled)), *(f"{{result:.4f}}" for result in results))
"""
ONE = CALL.format(dtypes=["f4"])


def test_a_change_to_any_source_of_a_kernel_is_noticed(python, tmp_path):
    shutil.copytree(Path(idealmax.__file__).parent, tmp_path / "idealmax", ignore=lambda *_: ["__pycache__"])
    settings = {"PYTHONPATH": str(tmp_path), "IDEALMAX_CACHE_DIR": str(tmp_path / "cache")}
    assert python(ONE, **settings) == "1 0.7311"
    assert python(ONE, **settings) == "0 0.7311"
    with (tmp_path / Path(*coefficients.__name__.split(".")).with_suffix(".py")).open("a") as file:
        file.write("LOG2_E = (1.0, 0.0)\n")
    assert python(ONE, **settings) == "1 0.6667"


def test_racing_processes_leave_a_sound_cache(python, tmp_path):
    def run(dtypes):
        return python(CALL.format(dtypes=dtypes), IDEALMAX_CACHE_DIR=str(tmp_path))

    with ThreadPoolExecutor(3) as pool:
        lines = list(pool.map(run, [["f4", "f8"], ["f8", "f4"], ["f4", "f8"]]))
    assert all(line.endswith("0.7311 0.7311") for line in lines)
    assert run(["f4", "f8"]) == "0 0.7311 0.7311"


DAMAGE = {
    "cut short": lambda data: data[:50],
    "emptied": lambda data: b"",
    "4 KiB of zeros": lambda data: data[:200] + bytes(4096) + data[4296:],
    "one bit": lambda data: data[:999] + bytes([data[999] ^ 4]) + data[1000:],
}


@pytest.mark.parametrize("damage", DAMAGE.values(), ids=DAMAGE)
def test_a_damaged_file_is_not_read(monkeypatch, tmp_path, damage):
    monkeypatch.setenv("IDEALMAX_CACHE_DIR", str(tmp_path))
    cache.write("ab", code := bytes(range(256)) * 30)
    assert cache.read("ab") == code
    (file,) = tmp_path.rglob("*.kernel")
    file.write_bytes(damage(file.read_bytes()))
    assert cache.read("ab") is None


def test_a_damaged_cache_is_written_again(python, tmp_path):
    python(ONE, IDEALMAX_CACHE_DIR=str(tmp_path))
    for file in tmp_path.rglob("*.kernel"):
        file.write_bytes(DAMAGE["4 KiB of zeros"](file.read_bytes()))
    assert python(ONE, IDEALMAX_CACHE_DIR=str(tmp_path)) == "1 0.7311"
    assert python(ONE, IDEALMAX_CACHE_DIR=str(tmp_path)) == "0 0.7311"


def test_the_least_used_files_make_room(monkeypatch, tmp_path):
    monkeypatch.setenv("IDEALMAX_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(cache, "MOST_BYTES", 16 * 3500)
    for age, key in enumerate(("a1", "a2", "a3")):
        cache.write(key, bytes(1000))
        os.utime(tmp_path / "a" / f"{key}.kernel", (age, age))
    (tmp_path / "a" / "notes.txt").write_bytes(bytes(9000))
    cache.read("a1")
    cache.write("a4", bytes(1000))
    assert {file.stem for file in (tmp_path / "a").iterdir()} == {"a1", "a3", "a4", "notes"}


@pytest.mark.skipif(sys.platform != "linux", reason="names Linux's folder")
def test_the_default_folder_is_the_users_own(monkeypatch, tmp_path):
    monkeypatch.delenv("IDEALMAX_CACHE_DIR", raising=False)
    monkeypatch.delenv("XDG_CACHE_HOME", raising=False)
    monkeypatch.setenv("HOME", str(tmp_path))
    cache.write("ab", b"code")
    assert (tmp_path / ".cache/idealmax/a/ab.kernel").exists()
    assert (tmp_path / ".cache/idealmax").stat().st_mode & 0o777 == 0o700


def test_no_folder_is_writable(python, tmp_path):
    """A file stands where the folder would be made, which stops the superuser too."""
    (blocked := tmp_path / "file").touch()
    assert python(ONE, IDEALMAX_CACHE_DIR=str(blocked)) == "1 0.7311"


def test_the_coefficients_are_what_the_script_makes(python):
    script = Path(__file__).parents[2] / "tools/fit_coefficients.py"
    made = python(f"import runpy; print(ascii(runpy.run_path({str(script)!r})['source']()))")
    assert made == ascii(Path(coefficients.__file__).read_text(encoding="utf-8"))

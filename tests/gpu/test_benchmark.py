"""The GPU's one command runs from end to end, at tiny sizes. Without a card, its clock is a stand-in."""

import json
from contextlib import nullcontext
from types import SimpleNamespace

import torch
from gpu.work import DEVICE

from benchmarks import gpu


def test_every_part_runs_and_is_saved(launches, monkeypatch, tmp_path):
    tiny = {
        "DEVICE": DEVICE,
        "ENTRIES": 64,
        "ROUNDS": 1,
        "SHAPES": {"rows": gpu.Case((2, 9), -1, 0.7)},
        "CALLS": [("softmax", (2, 9)), ("cross_entropy", (2, 9, 2))],
        "LAYERS": [(3, 2, 9)],
        "SEARCHED": {"rows": (9, -1)},
        "SEARCH_EFFORT": {"batch": 16, "rounds": 1},
        "subprocess": SimpleNamespace(run=lambda command: SimpleNamespace(returncode=0)),
    }
    for name, value in tiny.items():
        monkeypatch.setattr(gpu, name, value)
    monkeypatch.setattr(torch, "compile", lambda function, dynamic: function)
    if DEVICE == "cpu":
        card = {
            "is_available": lambda: True,
            "get_device_name": lambda: "no card",
            "synchronize": lambda: None,
            "reset_peak_memory_stats": lambda: None,
            "memory_allocated": lambda: 0,
            "max_memory_allocated": lambda: 0,
            "graph": nullcontext,
            "CUDAGraph": lambda: SimpleNamespace(replay=lambda: None),
            "Event": lambda enable_timing: SimpleNamespace(record=lambda: None, elapsed_time=lambda end: 1.0),
        }
        monkeypatch.setattr(gpu, "torch", SimpleNamespace(**vars(torch) | {"cuda": SimpleNamespace(**card)}))
    monkeypatch.setattr("sys.argv", ["gpu", "--json", str(tmp_path / "gpu.json")])
    gpu.main()
    saved = json.loads((tmp_path / "gpu.json").read_text())
    assert list(saved["cases"]) == list(gpu.cases())
    assert set(saved["ratios"]) == set(gpu.RIVALS)
    assert launches

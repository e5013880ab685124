"""DTensors on two processes, which talk through gloo on the loopback interface. They start once for all
cases.
"""

import json
import os
import socket
import subprocess
import sys
from pathlib import Path

import pytest
import torch

if not (torch.distributed.is_available() and torch.distributed.is_gloo_available()):
    pytest.skip("this PyTorch has no gloo", allow_module_level=True)

from pytorch.sharded_cases import CASES

PROCESSES = 2


@pytest.fixture(scope="module")
def failures(tmp_path_factory):
    """For each process and case, a traceback or None."""
    folder = tmp_path_factory.mktemp("gloo")
    loopback = next((name for _, name in socket.if_nameindex() if name in ("lo", "lo0")), None)
    if loopback is None:
        pytest.skip("there is no loopback interface that gloo could be told to use")
    path = os.pathsep.join(filter(None, [str(Path(__file__).parents[1]), os.environ.get("PYTHONPATH")]))
    variables = os.environ | {"PYTHONPATH": path, "GLOO_SOCKET_IFNAME": loopback}
    command = [sys.executable, "-m", "pytorch.sharded_cases", str(folder)]
    processes = [
        subprocess.Popen([*command, str(rank), str(PROCESSES)], env=variables) for rank in range(PROCESSES)
    ]
    try:
        assert [process.wait(600) for process in processes] == [0] * PROCESSES
    finally:
        for process in processes:
            process.kill()
    return [json.loads((folder / f"{rank}.json").read_text()) for rank in range(PROCESSES)]


def test_every_case_on_two_processes(failures):
    """One test, so that `pytest -n` does not start the processes once for each of its workers."""
    assert all(found.keys() == CASES.keys() for found in failures)
    wrong = [f"{name}: {text}" for name in CASES for text in {found[name] for found in failures} if text]
    assert not wrong, "\n".join(wrong)

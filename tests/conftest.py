import os
import subprocess
import sys
import textwrap
from pathlib import Path

import numpy as np
import pytest
import reference

import idealmax


def pytest_configure(config):
    """Quadruple precision flags sound arithmetic on infinities. The package itself must still not warn."""
    if reference.WIDE is not np.longdouble:
        config.addinivalue_line("filterwarnings", "ignore:.* encountered in :RuntimeWarning:(?!idealmax)")


@pytest.fixture
def set_threads():
    """`set_num_threads`, undone after the test."""
    before = idealmax.get_num_threads()
    yield idealmax.set_num_threads
    idealmax.set_num_threads(before)


@pytest.fixture
def python():
    """Run a script in a fresh process with extra environment variables, and return what it prints."""

    def run(script, **variables):
        inherited = {key: value for key, value in os.environ.items() if not key.endswith("_NUM_THREADS")}
        path = os.pathsep.join(filter(None, [str(Path(__file__).parent), os.environ.get("PYTHONPATH")]))
        done = subprocess.run(
            [sys.executable, "-X", "faulthandler", "-c", textwrap.dedent(script)],
            env=inherited | {"PYTHONPATH": path} | variables,
            capture_output=True,
            text=True,
            timeout=300,
        )
        assert done.returncode == 0, f"exit status {done.returncode}\n{done.stdout[-500:]}\n{done.stderr}"
        return done.stdout.strip()

    return run

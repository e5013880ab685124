"""SciPy's own installed tests, with our three functions in place of its."""

import subprocess
import sys

SWAP_AND_RUN = """
import sys, pytest, scipy.special
from idealmax import special

class Swap:
    def pytest_collection_modifyitems(self, items):
        for name in special.__all__:
            assert getattr(items[0].module, name) is getattr(scipy.special, name)
            setattr(items[0].module, name, getattr(special, name))

arguments = ["-q", "-p", "no:cacheprovider", "--pyargs", "scipy.special.tests.test_logsumexp"]
sys.exit(pytest.main(arguments, [Swap()]))
"""


def test_scipys_tests_pass(tmp_path):
    run = subprocess.run([sys.executable, "-c", SWAP_AND_RUN], cwd=tmp_path, capture_output=True, text=True)
    assert run.returncode == 0, run.stdout[-6000:] + run.stderr[-2000:]
    assert " passed" in run.stdout

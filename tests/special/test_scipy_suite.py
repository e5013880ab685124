"""SciPy's own installed tests, with our three functions in place of its."""

import subprocess
import sys

PATCH_AND_RUN = """
import sys, pytest
from idealmax import special

class Check:
    def pytest_collection_modifyitems(self, items):
        special.patch()  # not sooner: on import, the tests look SciPy's functions up in a table of its own
        for name in ("softmax", "log_softmax", "logsumexp"):
            assert getattr(items[0].module, name) is getattr(special, name)

arguments = ["-q", "-p", "no:cacheprovider", "--pyargs", "scipy.special.tests.test_logsumexp"]
sys.exit(pytest.main(arguments, [Check()]))
"""


def test_scipys_tests_pass(tmp_path):
    run = subprocess.run([sys.executable, "-c", PATCH_AND_RUN], cwd=tmp_path, capture_output=True, text=True)
    assert run.returncode == 0, run.stdout[-6000:] + run.stderr[-2000:]
    assert " passed" in run.stdout

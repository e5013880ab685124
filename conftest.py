"""What pytest must know before it imports the tests, and the source for its examples."""

from importlib.util import find_spec

HAS_TRITON = find_spec("triton") is not None  # it is made only for Linux

collect_ignore = [] if HAS_TRITON else ["src/idealmax/gpu", "tests/gpu"]


def pytest_report_header():
    return [] if HAS_TRITON else ["Triton is not installed, so the GPU's kernels are not tested"]

import pytest

dask = pytest.importorskip("dask")


@pytest.fixture(autouse=True)
def nothing_computes_unasked():
    """A test computes by naming a scheduler. Anything else that computes meets this one."""

    def refuse(*args, **kwargs):
        raise AssertionError("a lazy array was computed")

    with dask.config.set(scheduler=refuse):
        yield

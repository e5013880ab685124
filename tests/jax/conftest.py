import pytest
from portable.jax_formulas import in_xla  # noqa: F401


@pytest.fixture
def quick_compiler():
    """Skip most of XLA's optimisations, in tests that do not measure ULPs."""
    config = pytest.importorskip("jax").config
    config.update("jax_disable_most_optimizations", True)
    yield
    config.update("jax_disable_most_optimizations", False)

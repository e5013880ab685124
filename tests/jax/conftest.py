import pytest


@pytest.fixture
def quick_compiler():
    """Skip most of XLA's optimisations, in tests that do not measure ULPs."""
    config = pytest.importorskip("jax").config
    config.update("jax_disable_most_optimizations", True)
    yield
    config.update("jax_disable_most_optimizations", False)


@pytest.fixture
def in_xla(monkeypatch):
    """Eager calls take the portable path, as they do on other devices."""
    monkeypatch.setattr("idealmax.adapters.jax.host.serves", lambda *_: False)

import pytest


@pytest.fixture
def in_xla(monkeypatch):
    """JAX's calls take the portable path, eager or compiled, as they do on other devices."""
    jax = pytest.importorskip("jax")
    monkeypatch.setattr("idealmax.adapters.jax.host.serves", lambda *_: False)
    monkeypatch.setattr("idealmax.adapters.jax.choice._is_on_one_device", lambda _: False)
    jax.clear_caches()
    yield
    jax.clear_caches()

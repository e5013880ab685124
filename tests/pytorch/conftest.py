import pytest

from idealmax.rules.scores import Options

torch = pytest.importorskip("torch")


@pytest.fixture(autouse=True)
def one_thread():
    """PyTorch's idle workers spin, which is most of the cost of tests this small."""
    before = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(before)


@pytest.fixture
def portable(monkeypatch):
    """Send CPU tensors the way of other devices. It also spares a test of derivatives a kernel per option."""
    from idealmax.arrays import torch as tensors
    from idealmax.arrays.torch import device, host

    monkeypatch.setattr(tensors, "_is_simple", lambda *_: False)

    def core(name, x, axis, options=(None,) * 5, flag=False):
        return device.core(name, x, axis, Options(*options), flag)

    for name, function in (("plain", core), ("core", core), ("family", device.family)):
        monkeypatch.setattr(host, name, function)

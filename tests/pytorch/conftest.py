from collections import defaultdict

import pytest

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
    from idealmax.adapters.torch import device, host

    monkeypatch.setattr(host, "compute", device.compute)
    monkeypatch.setattr(host, "BINDINGS", defaultdict(lambda: lambda *_: None))

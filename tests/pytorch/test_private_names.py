"""If a release of PyTorch drops a private name, calls take the public route."""

SCRIPT = """
    import re, sys, warnings
    from functools import reduce
    from importlib.util import find_spec, module_from_spec, spec_from_file_location
    from pathlib import Path
    import pytest, torch, torch.nn.functional as F
    from torch.testing import assert_close

    warnings.simplefilter("ignore")
    source = Path(find_spec("idealmax").origin).with_name("adapters") / "torch/private.py"
    paths = re.findall(r'_find\\("(.+?)"', source.read_text())
    assert len(paths) >= 10

    # PyTorch needs these names itself, so they are gone only while idealmax looks for them.
    with pytest.MonkeyPatch.context() as patch:
        for path in paths:
            *owners, name = path.split(".")
            patch.delattr(reduce(getattr, owners, torch), name)
        spec = spec_from_file_location("idealmax.adapters.torch.private", source)
        spec.loader.exec_module(sys.modules.setdefault(spec.name, module_from_spec(spec)))
    import idealmax

    x, target = torch.randn(3, 5, dtype=torch.float64, requires_grad=True), torch.tensor([1, -100, 0])
    ours, theirs = (lambda x, f=f: f(x, target) for f in (idealmax.cross_entropy, F.cross_entropy))
    assert_close(idealmax.softmax(x.detach()), x.softmax(-1))
    assert_close(idealmax.softmax(x.detach(), out=torch.empty_like(x)), x.softmax(-1))
    assert_close(idealmax.top_k(x, 2).values, x.softmax(-1).topk(2).values)
    assert_close(torch.autograd.grad(ours(x), x), torch.autograd.grad(theirs(x), x))
    assert_close(torch.func.hessian(ours)(x), torch.func.hessian(theirs)(x))
    assert_close(torch.vmap(idealmax.logsumexp)(x), x.logsumexp(-1))
    assert torch.autograd.gradcheck(idealmax.log_softmax, x, check_forward_ad=True, check_batched_grad=True)
    assert idealmax.sample(x, size=9, rng=7).tolist() == idealmax.sample(x.tolist(), size=9, rng=7).tolist()
    assert idealmax.cross_entropy(x.to("meta"), target.to("meta")).is_meta
    with torch.autocast("cpu"):
        assert idealmax.softmax(x.bfloat16()).dtype is torch.float32
    with pytest.raises(NotImplementedError, match="cannot be nested"):
        torch.func.jacfwd(torch.func.jacfwd(idealmax.logsumexp))(x[0])
    print("done")
"""


def test_every_kind_of_call_works_without_them(python):
    assert python(SCRIPT) == "done"

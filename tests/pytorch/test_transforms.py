"""The registered operators: opcheck, vmap and torch.func, torch.compile, export and autocast."""

import shutil
import subprocess
import sys
from functools import partial
from pathlib import Path

import pytest
import torch
from pytorch.calls import CALLS, IDS, IGNORING, INDEX, KEPT, OTHER, WEIGHT, finite, normal
from torch.func import grad, hessian, vmap
from torch.testing import assert_close

import idealmax
from idealmax.adapters.torch.operators import REGISTERED

each_call = pytest.mark.parametrize("name", CALLS)

OFFSETS = torch.tensor([0, 2, 5])
OWN = {
    "logsumexp": ((False,), (3,)),
    "logmeanexp": ((False,), (3,)),
    "logmatmulexp": ((OTHER.T,), (3, 3)),
    "entmax": ((1.3,), (3, 5)),
    "entropy": ((), (3,)),
    "log_prob": ((INDEX,), (3,)),
    "cross_entropy": ((IGNORING, None, -100, 0.0, "mean"), ()),
    "kl_divergence": ((OTHER, True), (3,)),
    "js_divergence": ((OTHER, True, 0.3), (3,)),
    "log_prob_ignoring": ((IGNORING, -100), (3,)),
    "log_prob_several": ((IGNORING.expand(3, 3), 3, -100), (3, 3)),
    "cross_entropy_z_loss": ((IGNORING, None, -100, 0.0, "mean", 0.1), ()),
    "top_k": ((2, False), (3, 2)),
    "sample": ((2, None, None, None, normal(3, 2).sigmoid()), None),
    "sample_and_log_prob": ((2, None, None, None, normal(3, 2).sigmoid()), None),
    "top_mask": ((torch.tensor(2), None, None), None),
    "segment_softmax": ((IDS, None), (3, 5)),
    "segment_log_softmax": ((IDS, 4), (3, 5)),
    "segment_logsumexp": ((IDS, 4), (3, 4)),
    "ragged_softmax": ((OFFSETS,), (5,)),
    "ragged_log_softmax": ((OFFSETS,), (5,)),
    "ragged_logsumexp": ((OFFSETS,), (2,)),
}
"""An operator's own arguments, and its result's shape."""


@pytest.mark.parametrize("name", [op.name for op in REGISTERED])
@pytest.mark.filterwarnings("ignore:The .grad attribute")  # PyTorch 2.14's check reads that of its own copies
def test_opcheck(name):
    own, shape = OWN.get(name.removeprefix("grad_"), ((), (3, 5)))
    x = (normal(5) if "ragged" in name else normal(3, 5)).softmax(-1)
    if name.startswith("grad_") and name != "grad_jacobian":
        own = (
            normal(*shape),
            *own,
            *(("x",) if name.endswith("_divergence") else ("b",) if "matmul" in name else ()),
        )
    x.requires_grad_(not name.startswith(("grad_", "logmatmulexp")) and name != "sample_and_log_prob")
    report = torch.library.opcheck(
        getattr(torch.ops.idealmax, name), (x, [x.ndim - 1], None, None, None, None, None, *own)
    )
    assert set(report.values()) == {"SUCCESS"}


def one_by_one(function, *batches):
    return torch.stack([function(*sample) for sample in zip(*batches, strict=True)])


@each_call
def test_vmap(name, portable):
    function, x = finite(CALLS[name]), normal(4, 3, 5)
    assert_close(vmap(function, 1)(x.movedim(0, 1)), one_by_one(function, x))

    def with_options(temperature, bias):
        return function(x[0], temperature=temperature, bias=bias, where=KEPT)

    options = normal(4).exp(), normal(4, 5)
    assert_close(vmap(with_options)(*options), one_by_one(with_options, *options))


@each_call
def test_gradients_through_vmap(name, portable):
    def total(x):
        return finite(CALLS[name])(x).square().sum()

    x = normal(4, 3, 5).requires_grad_()
    (wanted,) = torch.autograd.grad(one_by_one(total, x).sum(), x)
    assert_close(vmap(grad(total))(x), wanted)
    assert_close(torch.autograd.grad(vmap(total)(x).sum(), x)[0], wanted)


@pytest.mark.parametrize(
    ("function", "batch"),
    [
        (lambda x, index: idealmax.log_prob(x, index), INDEX),
        (lambda x, target: idealmax.cross_entropy(x[0], target), IGNORING),
        (lambda x, weight: idealmax.cross_entropy(x, INDEX, weight=weight), torch.stack([WEIGHT, WEIGHT**2])),
        (lambda x, ids: idealmax.segment_softmax(x, ids, 1, num_segments=4), torch.stack([IDS, IDS.flip(0)])),
        (lambda x, y: idealmax.kl_divergence(x, y), OTHER),
        (lambda x, dy: idealmax.grad.softmax(dy, x.softmax(-1)), normal(2, 3, 5)),
        (lambda x, dy: idealmax.grad.logsumexp(dy, x), normal(4)),
        (lambda x, dy: idealmax.grad.cross_entropy(x, INDEX, dy=dy)[1], normal(2)),
    ],
)
def test_vmap_over_another_argument(function, batch, portable):
    function = partial(function, normal(3, 5))
    assert_close(vmap(function)(batch), one_by_one(function, batch))


def test_vmap_draws_apart_for_each_sample():
    torch.manual_seed(0)
    drawn = vmap(idealmax.sample, randomness="different")(torch.zeros(200, 5, dtype=torch.float64))
    assert drawn.unique().tolist() == [0, 1, 2, 3, 4]
    with pytest.raises(TypeError, match="rng must be None or"):
        vmap(partial(idealmax.sample, rng=0))(normal(3, 5))


def test_hessian():
    p = (x := normal(5)).softmax(-1)
    assert_close(hessian(idealmax.logsumexp)(x), p.diag() - p.outer(p))


def everything(x):
    values = sum(finite(call)(x).square().sum() for call in CALLS.values())
    return (
        values + idealmax.sample(x, top_k=1).sum() + idealmax.grad.logsumexp(1.0, x.detach()).square().sum()
    )


def check_compiled(function, compiled, *inputs):
    inputs = [value.requires_grad_() if value.is_floating_point() else value for value in inputs]
    leaves = [value for value in inputs if value.requires_grad]
    got, wanted = compiled(*inputs), function(*inputs)
    assert_close(got, wanted)
    assert_close(torch.autograd.grad(got.sum(), leaves), torch.autograd.grad(wanted.sum(), leaves))


def test_compile_takes_every_function_whole():
    check_compiled(everything, torch.compile(everything, fullgraph=True, backend="aot_eager"), normal(3, 5))


def test_one_graph_serves_every_shape():
    def step(x, target, temperature):
        y = idealmax.log_softmax(x, temperature=temperature, where=x < 9)
        return idealmax.cross_entropy(y, target) + idealmax.cross_entropy(x, y.exp())

    compiled = torch.compile(step, fullgraph=True, dynamic=True, backend="aot_eager")
    check_compiled(step, compiled, normal(3, 5), INDEX, torch.tensor(0.5).double())
    with torch.compiler.set_stance("fail_on_recompile"):
        check_compiled(step, compiled, normal(5, 7), IDS, torch.tensor(0.7).double())


def test_a_changing_number_does_not_exhaust_the_compiler():
    compiled = torch.compile(
        lambda x, t: idealmax.softmax(x, temperature=t), fullgraph=True, backend="aot_eager"
    )
    for step in range(1, 13):
        assert_close(compiled(normal(3, 5), step / 7), (normal(3, 5) / (step / 7)).softmax(-1))


def test_compile_over_vmap_and_grad():
    function, x = vmap(grad(idealmax.cross_entropy)), normal(3, 5)
    assert_close(torch.compile(function, fullgraph=True, backend="aot_eager")(x, INDEX), function(x, INDEX))


def test_compile_writes_out():
    def in_place(x):
        return idealmax.softmax(x, out=x)

    torch.compile(in_place, fullgraph=True, backend="aot_eager")(x := normal(3, 5))
    assert_close(x, normal(3, 5).softmax(-1))


@pytest.mark.skipif(
    not shutil.which("cl" if sys.platform == "win32" else "c++"), reason="needs a C++ compiler"
)
def test_inductor_as_the_first_use_in_a_process():
    script = """if True:
        import torch, idealmax
        x = torch.randn(5, 3, dtype=torch.float64).requires_grad_()
        y = torch.compile(lambda x: idealmax.softmax(x.T), fullgraph=True)(x)
        torch.testing.assert_close(y, wanted := x.T.softmax(-1))
        dy = torch.randn_like(y)
        torch.testing.assert_close(torch.autograd.grad(y, x, dy), torch.autograd.grad(wanted, x, dy))
    """
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("trace", [lambda m, x: torch.export.export(m, (x,)).module(), torch.jit.trace])
def test_a_traced_module_computes_anew(trace):
    traced = trace(idealmax.nn.Softmax(-1), normal(3, 5))
    assert_close(traced(OTHER), OTHER.softmax(-1))


RELEASED = Path(__file__).parent / "released"


def test_released_schemas_only_gain_arguments_at_the_end():
    import idealmax.adapters.torch.exchange
    import idealmax.adapters.torch.layer  # noqa: F401  (these two register their own operators)

    for line in (RELEASED / "schemas.txt").read_text().splitlines():
        released = torch._C.parse_schema(line)
        schema = getattr(torch.ops.idealmax, released.name.split("::")[1]).default._schema
        assert schema.is_backward_compatible_with(released), line


@pytest.mark.skipif(torch.__version__ < "2.13", reason="PyTorch 2.13 saved it")
@pytest.mark.filterwarnings("ignore")
def test_a_program_saved_by_the_first_release_runs():
    x, target = normal(3, 5, dtype=torch.float32), torch.tensor([0, 4, 2])
    wanted = (
        idealmax.softmax(x, temperature=0.5),
        idealmax.logsumexp(x, 0, keepdims=True),
        idealmax.cross_entropy(x, target, label_smoothing=0.1),
        idealmax.top_k(x, 2).values,
        idealmax.kl_divergence(x, 2 * x),
        idealmax.segment_logsumexp(x, target, num_segments=5),
    )
    assert_close(torch.export.load(RELEASED / "program.pt2").module()(x, target), wanted)


def test_autocast_gives_float32():
    x = normal(3, 5, dtype=torch.bfloat16).requires_grad_()
    with torch.autocast("cpu"):
        y, loss = idealmax.softmax(x.detach()), idealmax.cross_entropy(x, INDEX)
        assert idealmax.softmax(x, dtype=x.dtype).dtype == x.dtype
        assert idealmax.softmax(x.double()).dtype == torch.float64
        wanted = torch.nn.functional.cross_entropy(x, INDEX)
        compiled = torch.compile(idealmax.cross_entropy, fullgraph=True, backend="aot_eager")(x, INDEX)
    assert_close((y, loss, compiled), (x.float().softmax(-1), wanted, wanted))
    assert_close(torch.autograd.grad(loss, x), torch.autograd.grad(wanted, x))

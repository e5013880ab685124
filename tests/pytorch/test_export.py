"""Graphs that leave PyTorch's eager mode: ONNX, `torch.fx` and compiled autograd."""

import pickle

import numpy as np
import pytest
import reference
import torch
from edge_table import CASES
from pytorch.calls import CALLS, INDEX, KEPT, WEIGHT, finite, normal
from torch.testing import assert_close

import idealmax


class Classifier(torch.nn.Module):
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.linear = torch.nn.Linear(4, 5)
        self.softmax, self.log_softmax = idealmax.nn.Softmax(), idealmax.nn.LogSoftmax(-1)
        self.loss = idealmax.nn.CrossEntropyLoss(WEIGHT.float(), label_smoothing=0.1)

    def forward(self, features, target):
        x = self.linear(features)
        ties = idealmax.top_k(x.round(), 3, where=KEPT, bias=x[0].round()).indices
        return self.softmax(x), self.log_softmax(x), self.loss(x, target), ties


class Module(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


def batch(size):
    return normal(size, 4, dtype=torch.float32), torch.tensor([1, -100, 4, 0, 2][:size])


def in_onnx_runtime(model, *inputs, **settings):
    """The exported model, as a function of tensors."""
    if torch.__version__ < "2.7":
        pytest.skip("this exporter does not say that it is running")
    pytest.importorskip("onnxscript")
    runtime = pytest.importorskip("onnxruntime")
    proto = torch.onnx.export(model, inputs, dynamo=True, verbose=False, **settings).model_proto
    assert {node.domain for node in proto.graph.node} == {""}
    session = runtime.InferenceSession(proto.SerializeToString(), providers=["CPUExecutionProvider"])
    names = [given.name for given in session.get_inputs()]
    return lambda *tensors: [
        torch.tensor(y)
        for y in session.run(None, {n: t.numpy() for n, t in zip(names, tensors, strict=True)})
    ]


exports_onnx = pytest.mark.filterwarnings(
    "ignore::DeprecationWarning", "ignore::FutureWarning", "ignore::UserWarning"
)


@exports_onnx
def test_onnx_runs_a_model_on_any_batch():
    model, rows = Classifier().eval(), {0: torch.export.Dim("batch")}
    run = in_onnx_runtime(model, *batch(3), dynamic_shapes=(rows, rows))
    for size in (1, 3, 5):
        assert_close(run(*batch(size)), list(model(*batch(size))))


@exports_onnx
def test_onnx_keeps_the_bound_and_the_edge_rules():
    """From an `ExportedProgram`, which already holds the operators."""
    rng, options = np.random.default_rng(0), {"temperature": 0.7}
    edges = [c.x + [-np.inf] * (5 - len(c.x)) for c in CASES if "float64" in c.dtypes and not c.options]
    x = np.array([*edges, *rng.normal(size=(500, 5)) * 2.0 ** rng.uniform(-3, 9, (500, 1))])
    model = Module(lambda x: [getattr(idealmax, name)(x, **options) for name in reference.FUNCTIONS])
    run = in_onnx_runtime(torch.export.export(model, (torch.tensor(x),)))
    for name, got in zip(reference.FUNCTIONS, run(torch.tensor(x)), strict=True):
        reference.check(name, got.numpy(), x, **options)


def test_fx_traces_the_modules():
    traced = torch.fx.symbolic_trace(model := Classifier())
    assert_close(pickle.loads(pickle.dumps(traced))(*batch(5)), model(*batch(5)), rtol=0, atol=0)


def test_fx_traces_the_functions(portable):
    def function(x, temperature):
        return [
            *idealmax.top_k(x, 2, temperature=temperature),
            *idealmax.softmax(x, where=KEPT.numpy(), return_logsumexp=True),
            idealmax.cross_entropy(x, INDEX, temperature=temperature),
            idealmax.sample(x, top_k=1),
            idealmax.segment_softmax(x, INDEX, num_segments=5),
            idealmax.grad.cross_entropy(x, [0, 1, 2])[1],
        ]

    inputs = normal(3, 5), normal(3).exp()
    assert_close(torch.fx.symbolic_trace(function)(*inputs), function(*inputs), rtol=0, atol=0)


def test_fx_can_record_a_function_that_looks_at_shapes():
    model = Module(lambda x: idealmax.log_prob(x, INDEX))
    graph = torch.fx.Tracer(autowrap_modules=(idealmax,)).trace(model)
    assert_close(torch.fx.GraphModule(model, graph)(normal(3, 5)), model(normal(3, 5)))


@pytest.mark.filterwarnings("ignore:The .grad attribute")  # the compiler looks at it
def test_compiled_autograd_takes_an_eager_forward_pass_whole():
    x, bias, theta = inputs = [v.requires_grad_() for v in (normal(3, 5), normal(5), normal().exp())]
    calls = [CALLS[name] for name in ("softmax", "top_k", "kl_divergence", "cross_entropy")]

    def loss():
        plain = sum(finite(call)(x).square().sum() for call in calls)
        return plain + idealmax.cross_entropy(x, INDEX, bias=bias, theta=theta)

    wanted, total = torch.autograd.grad(loss(), inputs), loss()
    with torch._dynamo.compiled_autograd._enable(torch.compile(backend="aot_eager", fullgraph=True)):
        total.backward()
    assert_close([v.grad for v in inputs], list(wanted))


@pytest.mark.skipif(torch.__version__ < "2.7", reason="it fails there with any custom operator")
@pytest.mark.filterwarnings("ignore:The .grad attribute")
def test_compiled_autograd_in_a_compiled_step():
    model, (features, target) = Classifier(), batch(5)

    def step():
        sum(y.square().sum() for y in model(features, target)).backward()

    step()
    wanted, model.linear.weight.grad = model.linear.weight.grad, None
    with torch._dynamo.config.patch(compiled_autograd=True):
        torch.compile(step, backend="aot_eager")()
    assert_close(model.linear.weight.grad, wanted)

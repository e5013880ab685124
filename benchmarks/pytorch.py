"""CPU tensors, beside PyTorch's own functions or the shortest way to write each in its operations.

"main", the default, is the core, `top_k` and `cross_entropy` from 8 x 10 to 32 x 128,256, "alone" and with
"backward": in a "loop", and right after the matrix "product" that makes the logits, which is not timed.
"hard" is the same loops on the shapes that suit PyTorch best.
"train" is forward plus backward, on 100,000 entries and more. "forward" and "both" run every function on a
small and a large tensor, without and with its backward pass; their last column is our call on a NumPy array.
"""

from functools import partial

import numpy as np
import torch
import torch.nn.functional as F

import idealmax
from benchmarks import harness, report
from benchmarks.logits import logits

MAIN = ("softmax", "log_softmax", "logsumexp", "top_k", "cross_entropy")
MAIN_SHAPES = ((8, 10), (32, 128), (256, 1000), (100_000, 10), (24, 49_152), (32, 128_256))
HARD_SHAPES = ((1, 1000), (64, 100), (128, 128))
WIDTH = 16
"""Of the product. It need only set PyTorch's threads going, and leave the logits in their caches."""
TRAINED = ("softmax", "log_softmax", "logsumexp", "cross_entropy")
TRAINING_SHAPES = (
    ((100, 1000), "float32", -1),
    ((10_000, 10), "float32", -1),
    ((1, 128_000), "float32", -1),
    ((64, 50_257), "float32", -1),
    ((8, 12, 128, 128), "float32", -1),
    ((8, 21, 128, 128), "float32", 1),
    ((1000, 1000), "float64", -1),
    ((1000, 1000), "bfloat16", -1),
)
SMALL_AND_LARGE = ((4, 10), (1000, 1000))


def segment_log_softmax(x, ids):
    index = ids.expand_as(x)
    peaks = x.new_zeros(len(x), int(ids[-1]) + 1).scatter_reduce(
        1, index, x.detach(), "amax", include_self=False
    )
    shifted = x - peaks[:, ids]
    logs = torch.zeros_like(peaks).index_add(1, ids, shifted.exp()).log()
    return shifted - logs[:, ids], peaks + logs


def functions(x, axis):
    """Each function's name; our call and its arguments after x; and PyTorch's way."""
    shape, generator = list(x.shape), torch.Generator().manual_seed(0)
    n = shape.pop(axis)
    target, ids = torch.randint(n, shape, generator=generator), torch.arange(n) // 5
    other = torch.randn(x.shape, generator=generator).to(x.dtype)

    def cross_entropy(x):
        return F.cross_entropy(x, target) if axis == 1 else F.cross_entropy(x.view(-1, n), target.view(-1))

    def kl_divergence(x):
        logp = x.log_softmax(-1)
        return (logp.exp() * (logp - other.log_softmax(-1))).sum(-1)

    def sparse(name):
        import entmax

        return getattr(entmax, name)

    return {
        "softmax": ((), lambda x: x.softmax(axis)),
        "log_softmax": ((), lambda x: x.log_softmax(axis)),
        "logsumexp": ((), lambda x: x.logsumexp(axis)),
        "cross_entropy": ((target,), cross_entropy),
        "log_prob": ((target,), lambda x: -F.cross_entropy(x, target, reduction="none")),
        "entropy": ((), lambda x: -((logp := x.log_softmax(-1)).exp() * logp).sum(-1)),
        "kl_divergence": ((other,), kl_divergence),
        "top_k": ((5,), lambda x: x.softmax(-1).topk(5)),
        "sample": ((), lambda x: x.softmax(-1).multinomial(1)),
        "logcumsumexp": ((), lambda x: x.logcumsumexp(-1)),
        "sparsemax": ((), lambda x: sparse("sparsemax")(x)),
        "entmax15": ((), lambda x: sparse("entmax15")(x)),
        "segment_softmax": ((ids,), lambda x: segment_log_softmax(x, ids)[0].exp()),
        "segment_log_softmax": ((ids,), lambda x: segment_log_softmax(x, ids)[0]),
        "segment_logsumexp": ((ids,), lambda x: segment_log_softmax(x, ids)[1]),
    }


def values(result):
    return result[0] if isinstance(result, tuple) else result


def make(name, shape, dtype, axis, backward, beside_numpy):
    x = torch.from_numpy(logits("normal", shape)).to(getattr(torch, dtype)).requires_grad_(backward)
    own, theirs = functions(x, axis)[name]
    function = getattr(idealmax, name)
    ours, peer = partial(function, x, *own, axis), partial(theirs, x)
    yardsticks = {}
    if beside_numpy:
        arrays = (value.detach().numpy() if torch.is_tensor(value) else value for value in (x, *own))
        yardsticks["numpy"] = partial(function, *arrays, axis)
    if backward:
        dy = torch.rand_like(values(ours()))
        ours, peer = (lambda f=f: torch.autograd.grad(values(f()), x, dy)[0] for f in (ours, peer))
    elif name == "top_k":
        ours, peer = (lambda f=f: f()[0] for f in (ours, peer))
    compared = name != "sample" and dtype != "bfloat16"  # the harness would hold bfloat16 to float32's digits
    return harness.Race(ours, {"torch": peer}, yardsticks, np.asarray if compared else None)


def make_main(name, shape, backward, after_product):
    generator = torch.Generator().manual_seed(0)
    h, w = (torch.randn(size, generator=generator) for size in ((shape[0], WIDTH), (WIDTH, shape[1])))
    x = (h @ w).requires_grad_(backward)
    own = functions(x, -1)[name][0]
    function, memory = getattr(idealmax, name), x.detach()
    if name == "cross_entropy":
        calls = [partial(loss, x, *own) for loss in (function, F.cross_entropy)]
    elif name == "top_k":
        calls = [lambda: function(x, *own)[0], lambda: x.softmax(-1).topk(*own)[0]]
    else:
        calls = [partial(call, x, -1) for call in (function, getattr(torch, name))]
    if backward:
        dy = torch.rand_like(calls[0]())
        calls = [lambda f=f: torch.autograd.grad(f(), x, dy)[0] for f in calls]
    race = harness.Race(calls[0], {"torch": calls[1]}, {})
    return race._replace(before=partial(torch.mm, h, w, out=memory)) if after_product else race


def main():
    parser = report.parser(__doc__)
    parser.set_defaults(filter="main")
    arguments = parser.parse_args()
    cases = {
        f"train {name} {'x'.join(map(str, shape))} {dtype} axis {axis}": (
            name,
            shape,
            dtype,
            axis,
            True,
            False,
        )
        for name in TRAINED
        for shape, dtype, axis in TRAINING_SHAPES
    }
    every = {
        f"{kind} {name} {shape[0]}x{shape[1]}": (name, shape, "float32", -1, kind == "both", True)
        for kind in ("forward", "both")
        for name in functions(torch.zeros(1, 5), -1)
        for shape in SMALL_AND_LARGE
        if (kind, name) != ("both", "sample")
    }
    cases = {name: partial(make, *case) for name, case in (every | cases).items()}
    cases |= {
        f"{group} {when} {kind} {name} {shape[0]}x{shape[1]}": partial(
            make_main, name, shape, kind == "backward", when == "product"
        )
        for group, when in (("main", "loop"), ("main", "product"), ("hard", "loop"))
        for kind in ("alone", "backward")
        for name in MAIN
        for shape in (MAIN_SHAPES if group == "main" else HARD_SHAPES)
    }
    harness.require_agreement(harness.run(cases, arguments, seconds=0.04))


if __name__ == "__main__":
    main()

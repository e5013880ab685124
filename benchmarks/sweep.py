"""Cases drawn from a seed, to find the slow corners. Lists the worst ratios to a peer and to a copy.

A case's name starts with its number, so `python -m benchmarks.sweep --seed 3 '#17 '` runs it again.
Half are the core on any layout; the others are the family and gradients, on rows of float32.
A case on tensors or under `jax.jit` meets that library alone; one on NumPy's arrays meets every peer.
Cases marked `out=` write into memory that is already there, as in the core benchmark.
"""

from functools import partial
from statistics import geometric_mean

import jax
import numpy as np
import torch

import idealmax
from benchmarks import family, harness, report
from benchmarks.core import describe
from benchmarks.logits import KINDS, logits
from benchmarks.peers import Call, jitted, race, tensor

DTYPES = ("float32",) * 4 + ("float64",) * 2 + ("float16", "bfloat16")
LAYOUTS = ("",) * 4 + ("permuted", "permuted", "padded", "stepped")
OPTIONS = ("",) * 5 + ("theta", "where", "bias", "theta where", "theta where bias")
INTERFACES = ("NumPy", "NumPy", "PyTorch", "JAX")
FAMILY = family.SELECTING | family.OTHERS
DIFFERENTIATED = ("softmax", "log_softmax", "logsumexp")
COPY_FROM = 10  # microseconds; a shorter copy times little but the call


def draw_shape(rng, largest):
    """A shape whose size is log-uniform, with sides that are odd, powers of two or as they come."""
    rank = rng.integers(1, 5)
    sides = np.exp(rng.dirichlet(np.ones(rank)) * rng.uniform(np.log(2), np.log(largest)))
    roundings = (lambda s: int(s - 1) // 2 * 2 + 1, lambda s: 2 ** int(np.log2(s)), int)
    shape = [rng.choice(roundings)(side) for side in sides]
    axis = int(rng.choice([rank - 1, rng.integers(rank)]))
    shape[axis] = max(2, shape[axis])
    return tuple(shape), -1 if axis == rank - 1 else axis


def laid_out(x, layout, rng):
    """The same values: with the axes in another memory order, in padded rows, or at every other place."""
    if layout == "permuted":
        order = np.roll(range(x.ndim), rng.integers(1, max(2, x.ndim)))
        return np.ascontiguousarray(x.transpose(order)).transpose(np.argsort(order))
    if not layout:
        return x
    *others, n = x.shape
    view = np.zeros((*others, n + 3), x.dtype)[..., :n] if layout == "padded" else x.repeat(2, -1)[..., ::2]
    view[...] = x
    return view


def make(function, dtype, shape, axis, options, layout, kind, interface, seed):
    rng = np.random.default_rng(seed)
    x = laid_out(logits(kind, shape, dtype, axis, seed), layout, rng)
    where = bias = None
    option_shape = [size if a == axis % x.ndim or rng.random() < 0.5 else 1 for a, size in enumerate(shape)]
    if "where" in options:
        where = rng.random(option_shape, np.float32) < rng.choice([0.1, 0.9])
        np.moveaxis(where, axis, 0)[0] = True  # the peers give NaN for a dead slice
    if "bias" in options:
        bias = logits("normal", option_shape, dtype, seed=seed + 1)
    return race(Call(function, x, axis, 0.7 if "theta" in options else None, where, bias), interface)


def of_family(name, shape, kind, interface):
    """The family's own case, with our call moved to the library's arrays."""
    case = family.make(name, FAMILY[name], shape, kind)
    peers = {
        peer: call
        for peer, call in case.peers.items()
        if peer.replace("entmax", "PyTorch").startswith(interface)
    }
    case = case._replace(yardsticks={"copy": case.yardsticks["copy"]})
    if interface == "NumPy" or not peers:
        return case
    function, given, options = case.ours.func, case.ours.args, case.ours.keywords
    places = [at for at, value in enumerate(given) if isinstance(value, np.ndarray)]

    def call(*arrays, **more):
        moved = dict(zip(places, arrays, strict=True))
        return function(*(moved.get(at, value) for at, value in enumerate(given)), **options | more)

    arrays = [given[at] for at in places]
    if interface == "PyTorch":
        moved = [tensor(value) if at in places else value for at, value in enumerate(given)]
        ours = partial(function, *moved, **options | ({"rng": None} if "rng" in options else {}))
    elif "rng" in options:
        ours = jitted(lambda key, *arrays: call(*arrays, rng=key), jax.random.key(0), *arrays)
    else:
        ours = jitted(call, *arrays)
    return case._replace(ours=ours, peers=peers)


def differentiated(name, shape, kind, interface):
    """Forward and backward, by the library's own autograd."""
    x, dy = logits(kind, shape), logits("normal", shape[:1] if name == "logsumexp" else shape, seed=1)

    def by_torch(function, x, dy):
        return torch.autograd.grad(function(x, -1), x, dy)

    def by_jax(function, x, dy):
        y, backward = jax.vjp(partial(function, axis=-1), x)
        return backward(dy)[0], y

    if interface == "PyTorch":
        arguments = tensor(x).requires_grad_(), tensor(dy)
        ours, theirs = (partial(by_torch, getattr(home, name), *arguments) for home in (idealmax, torch))
    else:
        ours, theirs = (jitted(partial(by_jax, getattr(home, name)), x, dy) for home in (idealmax, jax.nn))
    return harness.Race(ours, {interface: theirs}, {"copy": harness.copier(x)}, None)


def draw_rows(rng, largest):
    """A case of the family. Its peers sort, or take much memory, so its arrays are smaller."""
    n = int(np.exp(rng.uniform(np.log(4), np.log(150_000))))
    shape = (int(np.exp(rng.uniform(0, np.log(max(1, min(largest, 2e6) / n))))), n)
    kind, interface = (
        str(rng.choice(("normal", "flat", "peaked", "offset", "sorted"))),
        str(rng.choice(INTERFACES)),
    )
    by_autograd = interface != "NumPy" and rng.random() < 0.25
    name = str(rng.choice(DIFFERENTIATED if by_autograd else list(FAMILY)))
    title = f"{name}{' and backward' * by_autograd} {shape[0]}x{n}, {kind}, {interface}"
    return title, partial(differentiated if by_autograd else of_family, name, shape, kind, interface)


def draw_cases(seed, count, largest):
    cases = {}
    for number in range(count):
        rng = np.random.default_rng([seed, number])
        if number % 2:
            title, case = draw_rows(rng, largest)
            cases[f"#{number} {title}"] = case
            continue
        choices = (("softmax", "softmax", "log_softmax", "logsumexp"), DTYPES, OPTIONS, LAYOUTS, KINDS)
        function, dtype, options, layout, kind = (str(rng.choice(among)) for among in choices)
        shape, axis = draw_shape(rng, largest)
        data_seed, interface = int(rng.integers(2**31)), str(rng.choice(INTERFACES))
        layout = "" if interface == "JAX" else layout  # it has no strides
        name = describe(function, dtype, shape, axis, f"{options} {layout}".strip())
        case = (function, dtype, shape, axis, options, layout, kind, interface, data_seed)
        cases[f"#{number} {name}, {kind}, {interface}"] = partial(make, *case)
    return cases


def list_worst(title, ratios):
    print(f"\n{title}")
    for case in sorted(ratios, key=ratios.get)[:10]:
        print(f"{ratios[case]:6.2f}  {case}")


def main():
    parser = report.parser(__doc__)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--count", type=int, default=60, help="how many cases to draw (default: 60)")
    parser.add_argument(
        "--largest", type=float, default=1e8, help="the most entries in a case (default: 1e8)"
    )
    arguments = parser.parse_args()
    rows = harness.run(
        draw_cases(arguments.seed, arguments.count, arguments.largest), arguments, seconds=0.03
    )
    for interface in dict.fromkeys(INTERFACES):
        if ratios := [row["ratio"] for row in rows if row["case"].endswith(interface)]:
            mean = geometric_mean(ratios)
            print(f"{interface}: {len(ratios)} cases, mean {mean:.2f}, lowest {min(ratios):.2f}.")
    list_worst("Lowest speeds, as multiples of the fastest peer's:", {r["case"]: r["ratio"] for r in rows})
    times = {row["case"]: row["microseconds"] for row in rows if row["microseconds"]["copy"] >= COPY_FROM}
    list_worst(
        "Lowest speeds, as shares of a copy's:", {c: t["copy"] / t["idealmax"] for c, t in times.items()}
    )


if __name__ == "__main__":
    main()

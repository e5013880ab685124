"""Under `jax.jit` on the CPU, beside JAX's own functions, in float32. Targets are traced.

The "step" cases are a classifier's whole training step, with our loss and with JAX's.
"""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np

import idealmax
from benchmarks import harness, report
from benchmarks.logits import logits

SHAPES = ((8, 10), (64, 100), (20_000, 16), (256, 1000), (1024, 4096), (1, 50_257), (32, 128_256))
STEPS = ((256, 64, 8000), (512, 256, 8000))  # samples, features, classes
K = 5


def their_loss(x, target):
    return -jnp.take_along_axis(jax.nn.log_softmax(x), target[:, None], 1).mean()


def their_other_loss(x, target):
    """As Optax computes it."""
    return (jax.nn.logsumexp(x, 1) - jnp.take_along_axis(x, target[:, None], 1)[:, 0]).mean()


def their_top_k(x):
    values, indices = jax.lax.top_k(x, K)
    return jnp.exp(values - jax.nn.logsumexp(x, 1, keepdims=True)), indices


LOSSES = {"log_soft": their_loss, "lse": their_other_loss}
FUNCTIONS = {
    "softmax": (idealmax.softmax, {"jax": jax.nn.softmax}),
    "log_softmax": (idealmax.log_softmax, {"jax": jax.nn.log_softmax}),
    "logsumexp": (idealmax.logsumexp, {"jax": partial(jax.nn.logsumexp, axis=-1)}),
    "top_k": (
        lambda x: tuple(idealmax.top_k(x, K)),
        {"after": lambda x: jax.lax.top_k(jax.nn.softmax(x), K), "before": their_top_k},
    ),
    "grad cross_entropy": (
        jax.grad(idealmax.cross_entropy),
        {name: jax.grad(f) for name, f in LOSSES.items()},
    ),
}


def race(ours, theirs, *arguments):
    def contender(function):
        compiled = jax.jit(function)
        if isinstance(compiled(*arguments), jax.Array):
            return lambda: compiled(*arguments).block_until_ready()
        return lambda: compiled(*arguments)[0].block_until_ready()

    return harness.Race(contender(ours), {name: contender(f) for name, f in theirs.items()}, {})


def targets(rows, classes):
    return jnp.asarray(np.random.default_rng(1).integers(classes, size=rows))


def function_race(name, shape):
    x = jnp.asarray(logits("normal", shape))
    return race(*FUNCTIONS[name], x, *[targets(*shape)] * name.startswith("grad"))


def step_race(samples, features, classes):
    def step(loss, w, b, h, target):
        value, (dw, db) = jax.value_and_grad(lambda w, b: loss(h @ w + b, target), (0, 1))(w, b)
        return w - 0.1 * dw, b - 0.1 * db, value

    w, h = (
        jnp.asarray(logits("flat", (features, classes))),
        jnp.asarray(logits("normal", (samples, features))),
    )
    theirs = {name: partial(step, loss) for name, loss in LOSSES.items()}
    return race(
        partial(step, idealmax.cross_entropy), theirs, w, jnp.zeros(classes), h, targets(samples, classes)
    )


def main():
    cases = {
        f"call {name} {shape[0]}x{shape[1]}": partial(function_race, name, shape)
        for name in FUNCTIONS
        for shape in SHAPES
    }
    cases |= {f"step {'x'.join(map(str, sizes))}": partial(step_race, *sizes) for sizes in STEPS}
    harness.require_agreement(harness.run(cases, report.parser(__doc__).parse_args(), seconds=0.03))


if __name__ == "__main__":
    main()

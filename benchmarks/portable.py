"""JAX arrays beside JAX's own functions, and array-api-strict beside the formula, in float32.

Eager JAX calls run the kernels. An exported program, as on another device, takes the portable path.
"""

from functools import partial

import array_api_strict as xp
import jax
import jax.numpy as jnp

import idealmax
from benchmarks import harness, report
from benchmarks.logits import logits

SHAPES = ((1, 100), (1000, 1000))
IN_JAX = {
    "softmax": jax.nn.softmax,
    "log_softmax": jax.nn.log_softmax,
    "logsumexp": partial(jax.nn.logsumexp, axis=-1),
    "entropy": lambda x: -(jax.nn.softmax(x) * jax.nn.log_softmax(x)).sum(-1),
}


def exported(function, x):
    return jax.jit(jax.export.export(jax.jit(function))(x).call)


MODES = {
    "eager": lambda function, x: function,
    "exported": exported,
    "exported grad": lambda function, x: exported(jax.grad(lambda x: (function(x) ** 2).sum()), x),
}


def in_jax(name, mode, shape):
    x = jnp.asarray(logits("normal", shape))
    ours, theirs = (MODES[mode](function, x) for function in (getattr(idealmax, name), IN_JAX[name]))
    return harness.Race(
        lambda: ours(x).block_until_ready(), {"jax": lambda: theirs(x).block_until_ready()}, {}
    )


def in_strict(shape):
    x = xp.asarray(logits("normal", shape))

    def formula():
        terms = xp.exp(x - xp.max(x, axis=-1, keepdims=True))
        return terms / xp.sum(terms, axis=-1, keepdims=True)

    return harness.Race(partial(idealmax.softmax, x), {"formula": formula}, {})


def main():
    cases = {}
    for shape in SHAPES:
        size = "x".join(map(str, shape))
        cases |= {
            f"jax {mode} {name} {size}": partial(in_jax, name, mode, shape)
            for mode in MODES
            for name in IN_JAX
        }
        cases[f"array-api-strict softmax {size}"] = partial(in_strict, shape)
    harness.require_agreement(harness.run(cases, report.parser(__doc__).parse_args(), seconds=0.03))


if __name__ == "__main__":
    main()

"""The output layer's loop over blocks of tokens, for every array library.

A block's logits are made by one matrix product, turned into their own gradient by a kernel, and used up by
two more products. `a += b` and its like write over `a` where the library allows that.
"""

from __future__ import annotations

from collections.abc import Sequence
from math import inf, prod
from typing import Any

from idealmax.core.dtypes import as_float
from idealmax.core.layer.call import NONE_WANTED, Inputs, Outputs, Seeds, Settings, Wanted, logits_shape
from idealmax.core.layer.products import Arrays, Products, itemsize
from idealmax.core.library import Library
from idealmax.core.op import OPS
from idealmax.core.scores import Array, both
from idealmax.core.targets import is_counted, mean_divisor

BLOCK_BYTES = 100 * 2**20
"""For a block's temporaries; or half as much as w's gradient takes, if that is more. Each block passes over
all of w and its gradient, so one that is small beside them leaves the products waiting for memory."""
ENOUGH_TOKENS, CACHED_ENTRIES = 512, 2**20
"""On the host, a block with more tokens than this or the width gains nothing, unless it fits in the cache."""


def check(products: Products, inputs: Inputs, settings: Settings, seeds: Seeds | None) -> None:
    """The loss's own checks, on logits that take no memory."""
    _, _, bias, target, theta, temperature, where, weight = inputs
    shape, own = logits_shape(inputs), (target, settings.ignore_index)
    common = (-1, _with_class_axis(theta, shape), _with_class_axis(temperature, shape), where, bias, None)
    calls: list[tuple[Any, ...]] = [(OPS["log_prob_ignoring"], *own)]
    if not settings.log_prob:
        options = settings.label_smoothing, settings.reduction, settings.z_loss
        calls = [(OPS["cross_entropy_z_loss"], target, weight, settings.ignore_index, *options)]
    if seeds is not None:
        calls = [(op.grad, seeds.dy, *own) for op, *own in calls]
        calls += [] if seeds.d_entropy is None else [(OPS["entropy"].grad, seeds.d_entropy)]
    for op, *own_arguments in calls:
        try:
            products.check(op, shape, settings.work, (*common, *own_arguments))
        except (ValueError, IndexError) as error:
            if " x" not in str(error):
                raise
            raise type(error)(f"{error} (x is the logits h @ w.T, of shape {shape})") from None


def _with_class_axis(scale: Any, shape: tuple[int, ...]) -> Any:
    return scale[..., None] if len(shape) > 1 and getattr(scale, "shape", None) == shape[:-1] else scale


def evaluate(
    products: Products, inputs: Inputs, settings: Settings, wanted: Wanted, seeds: Seeds | None = None
) -> Outputs:
    """The results for checked arguments, and the `wanted` gradients in the type that they are summed in."""
    library, tokens = products.library, tuple(inputs.h.shape[:-1])
    xp, n, h, bias = library.xp, prod(tokens), inputs.h, inputs.bias

    def flat(values: Array | None) -> Array | None:
        return None if values is None else xp.reshape(xp.broadcast_to(values, tokens), (n,))

    def shaped(values: Array | None, like: tuple[int, ...], type_name: str | None = None) -> Array | None:
        if values is None:
            return None
        values = xp.reshape(values, like)
        return values if type_name is None else library.rounded(values, type_name)

    target, divisor = flat(library.rounded(inputs.target, "int64")), 1
    if settings.reduction == "mean":
        divisor = mean_divisor(library, target, inputs.weight, settings.ignore_index)
    dy, d_entropy = seeds or (products.zeros((), settings.work) + 1, None)
    dy = library.sum(dy, divisor) if settings.reduction != "none" else library.rounded(dy, settings.work)
    counted, layer = (
        is_counted(library, target, settings.ignore_index),
        _Layer(products, inputs, settings, wanted),
    )
    per_token = xp.reshape(h, (n, h.shape[-1])), target, counted, products.arange(n)
    (dw, dbias), (y, entropy, dh) = products.scan(
        layer.step,
        (None, None),
        (*per_token, flat(0 - dy if settings.log_prob else dy), flat(d_entropy)),
        counted,
        settings.block_size or layer.block_size(d_entropy is not None),
    )
    if settings.reduction == "none":
        y = shaped(0 - y if settings.log_prob else y, tokens, settings.result)
    else:
        y = library.rounded(library.sum(y, divisor), settings.result)
    dbias = None if bias is None else shaped(dbias, bias.shape)
    return Outputs(y, shaped(entropy, tokens, settings.result), shaped(dh, h.shape), dw, dbias)


class _Layer:
    def __init__(self, products: Products, inputs: Inputs, settings: Settings, wanted: Wanted) -> None:
        self.products, self.library, self.xp = products, products.library, products.library.xp
        self.settings, self.wanted, self.shape = settings, wanted, logits_shape(inputs)
        self.w, self.weight = self.library.rounded(inputs.w, settings.product), inputs.weight
        scales = (_with_class_axis(scale, self.shape) for scale in (inputs.theta, inputs.temperature))
        self.options = [self._padded(option) for option in (*scales, inputs.where, inputs.bias)]

    def _padded(self, option: Any) -> Any:
        """An array with as many axes as the logits."""
        if not hasattr(option, "shape"):
            return option
        return self.xp.reshape(option, (1,) * (len(self.shape) - option.ndim) + tuple(option.shape))

    def _index(self, option: Array, numbers: Array) -> Arrays | None:
        """Where in an option the tokens with these numbers find their rows. None if all share one."""
        if prod(option.shape[:-1]) == 1:
            return None
        return tuple(
            numbers // max(prod(self.shape[axis + 1 : -1]), 1) % max(size, 1)
            for axis, size in enumerate(option.shape[:-1])
        )

    def _rows(self, option: Any, numbers: Array) -> Any:
        if not hasattr(option, "shape"):
            return option
        index = self._index(option, numbers)
        return self.xp.reshape(option, (1, option.shape[-1])) if index is None else option[index]

    def block_size(self, entropy_gradient: bool) -> int:
        settings, (classes, width), (*_, where, bias) = self.settings, self.w.shape, self.options
        product, work, on_host = itemsize(settings.product), itemsize(settings.work), self.products.on_host
        widened = work * (work != product)
        if settings.softcap is None:  # the logits and their gradient
            per_entry = product + (widened if on_host else product)
        else:  # the logits, their tanh, two masks, the capped logits and their gradient
            per_entry = product + widened + 2 + work * (1 if on_host else 2)
        per_entry += work * (entropy_gradient + (bias is not None and prod(bias.shape[:-1]) > 1))
        per_entry += 2 * (where is not None)
        budget = max(BLOCK_BYTES, classes * width * itemsize(settings.summed) // 2)
        most = budget // max(classes * per_entry + width * work, 1)
        if on_host:
            most = min(most, max(ENOUGH_TOKENS, width, CACHED_ENTRIES // max(classes, 1)))
        return max(most // 16 * 16 or most, 1)

    def step(self, sums: Arrays, block: Arrays) -> tuple[Arrays, Arrays]:
        """Add the block's part to the gradients for w and bias, and give its losses, entropies and `dh`."""
        products, settings = self.products, self.settings
        (dw, dbias), (h, target, counted, numbers, dy, d_entropy) = sums, block
        theta, temperature, where, bias = (self._rows(option, numbers) for option in self.options)
        h, shape = self.library.rounded(h, settings.product), (h.shape[0], self.shape[-1])
        if not products.on_host:  # an ignored token must add nothing, even if it is NaN
            h, target = (
                self.xp.where(counted[:, None], h, 0),
                self.xp.where(counted, target, settings.ignore_index),
            )
            if settings.return_entropy or d_entropy is not None:
                where = both(where, counted[:, None])
        x = logits = products.call(
            "matmul", h, self.w.T, out=products.scratch("logits", shape, settings.product)
        )
        if settings.softcap is not None:
            x, tanh, live = self._capped(logits, bias, settings.softcap)
            where, bias = both(where, live), None
        common = (x, -1, theta, temperature, where, bias, settings.work)
        own = (target, self.weight, settings.ignore_index, settings.label_smoothing, "none", settings.z_loss)
        entropy = products.apply(OPS["entropy"], common) if settings.return_entropy else None
        if self.wanted == NONE_WANTED:
            return sums, (products.apply(OPS["cross_entropy_z_loss"], (*common, *own)), entropy, None)

        by_entropy = None if d_entropy is None else products.apply(OPS["entropy"].grad, (*common, d_entropy))
        in_place = settings.softcap is not None or settings.work == settings.product
        out = x if in_place and products.on_host else products.scratch("wide", shape, settings.work)
        dx, losses = products.apply(OPS["grad_cross_entropy_z_loss_in_place"], (*common, dy, *own), out)
        if by_entropy is not None:
            dx += by_entropy
        if settings.softcap is not None:
            dx *= self._slope(tanh)
        if self.wanted[2]:
            dbias = self._add_to_bias(dbias, dx, numbers)
        if dx.dtype != logits.dtype:
            dx = products.cast(dx, settings.product, products.scratch("logits", shape, settings.product))
        dh = products.call("matmul", dx, self.w) if self.wanted[0] else None
        if self.wanted[1]:
            dw = products.add_product(dw, dx.T, h, settings.summed)
        return (dw, dbias), (losses, entropy, dh)

    def _capped(self, x: Array, bias: Array | None, cap: float) -> tuple[Array, Array, Array]:
        """`cap·tanh((x + bias)/cap)`, that tanh, and which entries were not −inf."""
        products, work = self.products, self.settings.work
        if work != self.settings.product:
            x = products.cast(x, work, products.scratch("wide", x.shape, work))
        if bias is not None:
            x += self.library.rounded(bias, work)
        live = x != -inf
        x /= cap
        tanh = products.call("tanh", x, out=x)
        return products.call("multiply", tanh, cap, out=products.scratch("capped", x.shape, work)), tanh, live

    def _slope(self, tanh: Array) -> Array:
        """`1 − tanh²`, and 0 for a NaN, which `where` may have excluded."""
        tanh *= tanh
        tanh *= -1
        tanh += 1
        return self.products.call("fmax", tanh, self.products.zeros((), self.settings.work), out=tanh)

    def _add_to_bias(self, total: Array | None, dx: Array, numbers: Array) -> Array:
        products, xp, bias, summed = self.products, self.xp, self.options[-1], self.settings.work
        total = products.zeros(bias.shape, summed) if total is None else total
        axes = (1,) * (bias.shape[-1] == 1)
        index = self._index(bias, numbers)
        if axes := (0, *axes) if index is None else axes:
            dx = xp.sum(dx, axis=axes, keepdims=True, dtype=total.dtype)
        if index is not None:
            return products.add_at(total, index, self.library.rounded(dx, summed))
        return total + xp.reshape(dx, total.shape)


def like_inputs(library: Library, gradients: Sequence[Array | None], inputs: Arrays) -> list[Array | None]:
    """The gradients for h, w and bias in those arguments' own types."""
    return [
        None if gradient is None else library.rounded(gradient, as_float(library.type_name(like.dtype)))
        for gradient, like in zip(gradients, inputs, strict=False)
    ]

"""What kernels and formulas agree on. Neither raises, warns or changes an input.

`s` is the scores, `p` their softmax and `logp` its log. `n` is the length of a slice. A formula also takes
empty arrays, which never reach a kernel.

**Arguments** have passed the `Op`'s check. On the CPU, one with a value per slice or per position is native
int64, float32 or float64, and may be strided, read-only or 0-d. One like x has any real type and strides.

**Results** are new arrays of type `scores.result`, and indices are int64. In NumPy, a result with no axes is
a scalar if it is per slice, and a 0-d array if it is like x.

**Rank.** Entries rank by `sign(θ)·(x + bias)`, also for infinite θ; for θ = 0 all live entries tie.
Dead entries come last. Among ties the lowest index comes first.

**Gradients** have x's shape. They are exactly 0 at a dead entry, whatever `dy` is there, and NaN
throughout a NaN slice. In the product with θ, 0·inf is 0.
"""

ORDINARY_SCALES = (2.0**-30, 2.0**30)
"""A θ or temperature in this range needs no care: its two-part product with log2(e) is within float32's."""

LIKELY = 0.625
"""Above this probability, 1 − p and the sums over a slice less the entry's own term would lose digits, so
gradients take them from the other entries. Even after rounding, only one entry of a slice can exceed it."""

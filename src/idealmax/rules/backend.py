"""What a backend computes for the family. Whatever is not arithmetic over entries has been done before."""

from __future__ import annotations

from typing import Protocol

from idealmax.rules.scores import Array, Scores

ORDINARY_SCALES = (2.0**-30, 2.0**30)
"""A θ or temperature in this range needs no care: its two-part product with log2(e) is within float32's."""

LIKELY = 0.625
"""Above this probability, 1 − p and the sums over a slice less the entry's own term would lose digits, so
gradients take them from the other entries. Even after rounding, only one entry of a slice can exceed it."""


class Backend(Protocol):
    """A module with these functions, beside the core's three. No function raises, warns or changes an input.

    **Words.** `s` is the scores, `p` their softmax and `logp` its log, under the core's edge rules; `n` is
    the length of a slice, which may be 0, as may the number of slices. θ carries its sign.

    **Arguments** are checked and belong to the library of `scores.x`. In NumPy:

    - *per slice*: x's shape without `scores.axes` (or 0-d, for all); native, possibly strided or
      read-only. Indices are int64. Reals are float32 or float64, or long double if `scores.work` is.
    - *per position*: likewise, of shape `(n,)`.
    - *like x*: x's shape, in any real type, strides (0 too) and byte order, as x itself may be.

    `scores.axes` has exactly one axis, except where a function says "any axes".

    **Results** are new arrays of type `scores.result`, indices int64. One with no axes is a NumPy scalar if
    it is per slice, and a 0-d array if it is like x.

    **Rank.** Entries rank by `sign(θ)·(x + bias)`, also for infinite θ; for θ = 0 all live entries tie.
    Dead entries come last. Among ties the lowest index comes first.

    **Gradients** have x's shape. They are exactly 0 at a dead entry, whatever `dy` is there, and NaN
    throughout a NaN slice. In the product with θ, 0·inf is 0. A nearly certain entry's keeps its digits:
    see `LIKELY`.
    """

    def chunk_state(self, scores: Scores) -> tuple[Array, Array]:
        """Any axes, kept at length 1: `peak` and `rest` of the mergeable state of x, a chunk.

        `peak` is the highest `sign(θ)·(x + bias)`, in type `scores.work`. `rest` is `Σ exp(|θ|·(x − peak))`
        without the peak's own 1, in at least float64. A chunk with no live entry gives (−inf, 0), a NaN one
        (NaN, NaN). For θ = 0 a live chunk's peak may be any finite number.
        """

    def normalise_chunk(self, scores: Scores, peak: Array, rest: Array, log: bool) -> Array:
        """Any axes: `p`, or `logp`, at a chunk of slices whose merged state is given."""

    def weighted_logsumexp(self, scores: Scores, b: Array, keepdims: bool, return_sign: bool) -> Array:
        """Any axes, no options: `log |Σ b·exp(x)|`, where `b` broadcasts against x and 0 excludes.

        With `return_sign`, also the sum's sign, which may be 0 or NaN. Without, a negative sum is NaN.
        """

    def top_k(self, scores: Scores, k: int, log: bool) -> tuple[Array, Array]:
        """`p` (`logp` if `log`) and the indices of the first k ≤ n entries by rank, with k along the axis.

        k may be 0. A NaN slice gives NaN, and the indices 0 to k − 1.
        """

    def cross_entropy(self, scores: Scores, target: Array, weight: Array | None, smoothing: float) -> Array:
        """Per slice, **in type `scores.work`**: `−Σ q·logp`, where 0·(−inf) is 0. `log_prob` is its negative.

        `q = weight·((1 − smoothing)·t + smoothing·live/m)` for m live entries, where `t` is 1 at the index
        `target` < n (per slice) and 0 elsewhere. `weight` is per position. A negative target is ignored:
        its loss is 0, even in a NaN slice. On the portable path a target of n or more gives NaN.
        """

    def soft_cross_entropy(
        self, scores: Scores, target: Array, weight: Array | None, smoothing: float
    ) -> Array:
        """`cross_entropy` with `t = target`, which is like x, floating, and need not sum to 1."""

    def entropy(self, scores: Scores) -> Array:
        """Per slice, any axes: `−Σ p·logp`, never negative; 0 if no entry is live."""

    def kl_divergence(self, scores: Scores, other: Scores) -> Array:
        """Per slice, any axes: `Σ p·(logp − logq)`, never negative, with `q` the softmax of `other`.

        `other` differs from `scores` only in `x` (like x). In order: NaN if
        either slice is; 0 if `scores` has no live entry; +inf if an entry is dead only in `other`.
        """

    def sample(
        self, scores: Scores, uniforms: Array, top_k: Array | None, top_p: Array | None, min_p: Array | None
    ) -> Array:
        """An index for each of `uniforms`: float64 in [0, 1), per slice with a last axis of draws.

        The filters are per slice, and apply in turn. `top_k` ≥ 1, which may exceed n, keeps the first by
        rank. `top_p` in [0, 1] keeps the first entry, and each later one while those ranked before it hold
        less than `top_p` of what `top_k` left; 1 keeps all. `min_p` in [0, 1] keeps `p ≥ min_p·max p`.
        The draw for u is the lowest index at which the running sum of kept `p` exceeds u times their total,
        so never an entry with p = 0. Infinite θ gives the first entry by rank. A slice that is NaN or has
        no live entry gives −1.
        """

    def segment_softmax(self, scores: Scores, ids: Array, count: int) -> Array:
        """Like x: `p`, where the entries of a slice that share an id form a slice of their own.

        `ids` is per position, in any order, each in [0, count). A NaN spoils only its own segment.
        """

    def segment_log_softmax(self, scores: Scores, ids: Array, count: int) -> Array:
        """`logp`, likewise."""

    def segment_logsumexp(self, scores: Scores, ids: Array, count: int) -> Array:
        """The logsumexp of each segment, with `count` along the axis; −inf for an id that does not occur."""

    def logcumsumexp(self, scores: Scores) -> Array:
        """Like x: at each position, the logsumexp of the slice up to and including it."""

    def sparsemax(self, scores: Scores) -> Array:
        """Like x, any axes: `max(s − τ, 0)`, with the τ that makes a slice sum to 1; softmax's edge rules."""

    def entmax15(self, scores: Scores) -> Array:
        """`max(s/2 − τ, 0)²`, likewise."""

    def grad_softmax(self, scores: Scores, dy: Array) -> Array:
        """Any axes: `θ·y·(dy − Σ y·dy)`, with `dy` like x.

        Here and in the next four, `scores.x` is the forward result `y`, and `scores.bias` is None. An entry
        is dead if `where` excludes it or it has no probability (y = 0, or −inf for log_softmax).
        """

    def grad_log_softmax(self, scores: Scores, dy: Array, from_result: bool = True) -> Array:
        """Any axes: `θ·(dy − p·Σ dy)`, summed over live entries, where `p` is the softmax of `y`.

        Unless `from_result`, `scores` are those of the forward call. Then an entry whose log-probability
        overflowed to −inf is known to be live.
        """

    def grad_sparsemax(self, scores: Scores, dy: Array) -> Array:
        """Any axes: `θ·(dy − mean dy)`, averaged over live entries."""

    def grad_entmax15(self, scores: Scores, dy: Array) -> Array:
        """Any axes: `θ·√y·(dy − Σ √y·dy / Σ √y)`."""

    def grad_jacobian(self, scores: Scores) -> Array:
        """`θ·y[i]·(δ[i, j] − y[j])`, of the per-slice shape and two last axes of n."""

    def grad_logsumexp(self, scores: Scores, dy: Array) -> Array:
        """Any axes: `θ·dy·p`, with `dy` per slice."""

    def grad_top_k(self, scores: Scores, dy: Array, log: bool) -> Array:
        """`θ·(g − p·Σ g)`. `dy` is like x but for k along the axis.

        `g` is `dy` (`dy·p` unless `log`) at the live entries that `top_k` picks, and 0 elsewhere.
        """

    def grad_cross_entropy(
        self, scores: Scores, dy: Array, target: Array, weight: Array | None, smoothing: float
    ) -> tuple[Array, Array]:
        """What `cross_entropy` gives, and `θ·dy·(p·Σ q − q)` with `dy` per slice.

        `Σ q` includes a dead target. An ignored slice's gradient is 0, even if it is NaN.
        """

    def grad_soft_cross_entropy(
        self, scores: Scores, dy: Array, target: Array, weight: Array | None, smoothing: float
    ) -> tuple[Array, Array]:
        """The same for `soft_cross_entropy`."""

    def grad_entropy(self, scores: Scores, dy: Array) -> Array:
        """Any axes: `−θ·dy·p·(logp + entropy)`, with `dy` per slice; 0 where p is."""

    def grad_kl_divergence(self, scores: Scores, dy: Array, other: Scores) -> Array:
        """Any axes: `θ·dy·p·(logp − logq − KL)`, with `dy` per slice; 0 where p is, or KL is infinite."""

    def grad_kl_divergence_y(self, scores: Scores, dy: Array, other: Scores) -> Array:
        """Any axes: the gradient for `other.x`, `θ·dy·(q − p)`; 0 if `scores` has no live entry."""

    def grad_segment_softmax(self, scores: Scores, dy: Array, ids: Array, count: int) -> Array:
        """`θ·p·(dy − Σ p·dy)` within each segment, with `dy` like x."""

    def grad_segment_log_softmax(self, scores: Scores, dy: Array, ids: Array, count: int) -> Array:
        """`θ·(dy − p·Σ dy)`, summed over each segment's live entries, with `dy` like x."""

    def grad_segment_logsumexp(self, scores: Scores, dy: Array, ids: Array, count: int) -> Array:
        """`θ·p·dy[id]`. `dy` is like x but for `count` along the axis."""

    def grad_logcumsumexp(self, scores: Scores, dy: Array) -> Array:
        """`θ·Σ dy[j]·exp(s[i] − logcumsumexp[j])` over j ≥ i, dead positions j too, with `dy` like x."""

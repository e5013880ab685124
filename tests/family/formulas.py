"""The family in the reference's wide type, along the last axis, from the reference softmax. `x` includes any
bias.
"""

import numpy as np
import reference
from reference import WIDE


def scores(x, theta=1.0, where=True):
    return np.where(where & (x > -np.inf), x * WIDE(1) * theta, -np.inf)


def ranking(x, theta=1.0, where=True):
    return np.argsort(-scores(x, np.sign(theta), where), axis=-1, kind="stable")


def top_k(x, k, log=False, **options):
    whole = (reference.log_softmax if log else reference.softmax)(x, **options)
    return np.take_along_axis(whole, ranking(x, **options)[..., :k], -1)


def log_prob(x, index, **options):
    index = np.broadcast_to(index, x.shape[:-1])
    return np.take_along_axis(reference.log_softmax(x, **options), index[..., None], -1)[..., 0]


def cross_entropy(x, target, weight=1.0, label_smoothing=0.0, reduction="none", **options):
    assert reduction == "none"
    logp = reference.log_softmax(x, **options)
    target = np.asarray(target)
    q = (target if target.dtype.kind == "f" else np.arange(x.shape[-1]) == target[..., None]).astype(WIDE)
    live, share = logp > -np.inf, WIDE(label_smoothing)
    q = weight * ((1 - share) * q + share * live / live.sum(-1, keepdims=True))
    return -(q * np.where(q == 0, 0, logp)).sum(-1)


def entropy(x, **options):
    p, logp, *_ = reference.answers(x, **options)
    return -(p * np.where(p == 0, 0, logp)).sum(-1)


def kl_divergence(x, y, **options):
    p, logp, *_ = reference.answers(x, **options)
    logq = reference.log_softmax(np.broadcast_to(y, x.shape), **options)
    return (p * (np.where(p == 0, 0, logp) - np.where(p == 0, 0, logq))).sum(-1)


def segments(name, x, ids, count, theta=1.0, where=True):
    """The field `name` of the reference's answers, for each segment."""
    per_entry = name in ("softmax", "log_softmax")
    result = np.empty(x.shape if per_entry else (*x.shape[:-1], count), WIDE)
    for segment in range(count):
        inside = ids == segment
        kept = np.broadcast_to(where, x.shape)[..., inside]
        answers = reference.answers(x[..., inside], theta=theta, where=kept)
        result[..., inside if per_entry else segment] = getattr(answers, name)
    return result


def logcumsumexp(x, **options):
    s = scores(x, **options)
    peak = s.max(-1, keepdims=True)
    with np.errstate(all="ignore"):
        terms = np.exp(s - peak)
        total = np.cumsum(terms, -1)
        before = np.concatenate([np.zeros_like(peak), total[..., :-1]], -1)
        lost = np.cumsum(np.minimum(before, terms) - (total - np.maximum(before, terms)), -1)
        summed = peak + np.log(total) + lost / total
        stepwise = np.logaddexp.accumulate(s, -1)
    return np.where(np.abs(stepwise) > np.abs(peak) / 8, np.where(total > 0, summed, stepwise), stepwise)


def sparse(x, power, theta=1.0, where=True):
    """sparsemax (power 1) or entmax15 (power 2), by bisecting the threshold."""
    s = scores(x, np.sign(theta), where)
    z = (s - s.max(-1, keepdims=True)) * np.abs(theta) / power
    near = z[..., (z > -1).reshape(-1, z.shape[-1]).any(0)]
    low = np.full((*z.shape[:-1], 1), -1, WIDE)
    for bit in range(1, 80):
        trial = low + WIDE(0.5) ** bit
        excess = np.maximum(near - trial, 0)
        low = np.where((excess if power == 1 else excess * excess).sum(-1, keepdims=True) >= 1, trial, low)
    return np.maximum(z - low, 0) ** power

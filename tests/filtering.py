"""Sampling's filters by sorting in float64, a test of fit, and logits like a language model's."""

import numpy as np
import reference
from scipy.stats import chisquare


def kept(x, top_k=0, top_p=1.0, min_p=0.0, **options):
    """The mask for one row, by a stable sort."""
    logs = np.float64(reference.log_softmax(x, **options))
    order = np.argsort(-logs, kind="stable")[: top_k or None]
    order = order[logs[order] > -np.inf]
    weights = np.exp(logs[order] - logs.max())
    if top_p < 1:
        running = np.cumsum(weights)
        order = order[: np.searchsorted(running, top_p * running[-1] * (1 - 1e-11)) + 1]
    return np.isin(np.arange(len(x)), order[weights[: len(order)] >= min_p])


def filtered(x, top_k=0, top_p=1.0, min_p=0.0, **options):
    """The probabilities that the filters leave."""
    p = np.float64(reference.softmax(x, **options)) * kept(x, top_k, top_p, min_p, **options)
    return p / p.sum()


def check_fit(drawn, p):
    """A chi-squared test on bins of at least 50 expected draws, by position and by probability."""
    counts = np.bincount(drawn, minlength=len(p))
    assert not counts[p == 0].any()
    for order in (np.arange(len(p)), np.argsort(p)):
        expected = p[order] * len(drawn)
        bins = np.unique((np.cumsum(expected) - expected / 2) // 100, return_inverse=True)[1]
        wanted, seen = np.bincount(bins, expected), np.bincount(bins, counts[order])
        if (wanted > 0).sum() > 1:
            assert chisquare(seen[wanted > 0], wanted[wanted > 0]).pvalue > 1e-5


def language_like(count, n):
    """Far below 0, falling with the token's number, and with a favourite that grows from row to row."""
    rng = np.random.default_rng(n)
    x = 2.5 * rng.standard_normal((count, n)) - 0.7 * np.log1p(np.arange(n)) - 90
    x[np.arange(count), rng.integers(n, size=count)] = x.max(1) + np.linspace(0, 6, count)
    return x.astype(np.float32)

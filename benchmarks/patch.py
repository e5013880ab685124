"""Other libraries' jobs under `special.patch()`, beside the same jobs with SciPy's own functions."""

import warnings
from functools import partial

import numpy as np
import ot
from hmmlearn.hmm import GMMHMM, GaussianHMM
from sklearn.decomposition import LatentDirichletAllocation
from sklearn.mixture import GaussianMixture
from threadpoolctl import threadpool_limits

from benchmarks import harness, report
from idealmax import special


def points(count, seed=0):
    rng = np.random.default_rng(seed)
    return rng.standard_normal((count, 2)) + 3 * rng.integers(3, size=(count, 1))


def sinkhorn(n, steps):
    cost, even = ot.dist(points(n), points(n, 1)), np.full(n, 1 / n)
    return partial(ot.sinkhorn, even, even, cost, 0.5, "sinkhorn_log", numItermax=steps, stopThr=0)


def fit(model, data, result, **settings):
    return lambda: getattr(model(random_state=0, **settings).fit(data), result)


def topics():
    counts = np.random.default_rng(0).poisson(0.3, (300, 500))
    return partial(LatentDirichletAllocation(10, max_iter=1, random_state=0).fit(counts).score, counts)


JOBS = {
    "POT sinkhorn_log 50": partial(sinkhorn, 50, 100),
    "POT sinkhorn_log 500": partial(sinkhorn, 500, 20),
    "scikit-learn LatentDirichletAllocation.score": topics,
    "scikit-learn GaussianMixture.fit": partial(fit, GaussianMixture, points(5000), "means_", n_components=3),
    "hmmlearn GMMHMM.fit": partial(fit, GMMHMM, points(3000), "means_", n_components=3, n_mix=3, n_iter=10),
    "hmmlearn GaussianHMM.fit": partial(fit, GaussianHMM, points(3000), "means_", n_components=3, n_iter=10),
}


def main():
    """Each job is timed within a patch, whose own search of the modules is then not counted."""
    warnings.simplefilter("ignore")  # the jobs stop before they converge
    threadpool_limits(1, "openmp")  # in their k-means, it and BLAS fight for cores, which swamps the rest
    arguments, rows = report.parser(__doc__).parse_args(), []
    print(f"{'Milliseconds':46}{'SciPy':>9}{'patched':>9}{'ratio':>7}")
    for name in report.chosen(JOBS, arguments):
        job, before, after = JOBS[name](), np.inf, np.inf
        for _ in range(harness.ROUNDS):
            wanted, before = job(), min(before, 1e3 * harness.burst(job, 0.05))
            with special.patch():
                np.testing.assert_allclose(job(), wanted, rtol=1e-6)
                after = min(after, 1e3 * harness.burst(job, 0.05))
        print(f"{name:46}{before:9.2f}{after:9.2f}{before / after:7.1f}")
        rows.append({"case": name, "milliseconds": {"scipy": before, "patched": after}})
    report.save(arguments, cases=rows)


if __name__ == "__main__":
    main()

"""Fit two Gaussians by expectation-maximisation. The E-step is one call."""

import numpy as np

import idealmax

rng = np.random.default_rng(0)
points = np.concatenate([rng.normal(-2, 0.5, 600), rng.normal(3, 1.0, 1400)])[:, None]
shares, means, variances = np.array([0.5, 0.5]), np.array([-1.0, 1.0]), np.ones(2)

for _ in range(30):
    log_density = -0.5 * ((points - means) ** 2 / variances + np.log(2 * np.pi * variances))
    responsibility, log_likelihood = idealmax.softmax(log_density, bias=np.log(shares), return_logsumexp=True)

    mass = responsibility.sum(0)
    shares, means = mass / len(points), (responsibility * points).sum(0) / mass
    variances = (responsibility * (points - means) ** 2).sum(0) / mass

print(f"shares {shares.round(2)}, means {means.round(2)}, deviations {np.sqrt(variances).round(2)}")
print(f"log-likelihood per point {log_likelihood.mean():.3f}")

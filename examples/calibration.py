"""Fit the temperature that makes an overconfident classifier's probabilities honest."""

import numpy as np

import idealmax

rng = np.random.default_rng(0)
honest = rng.normal(size=(4000, 10)) * 2
labels = idealmax.sample(honest, rng=rng)
logits = honest * 2.5  # what the classifier reports

# The loss is convex in θ = 1/T, and its slope has the sign of Σ logits·dx: bisect on that.
low, high = 0.1, 10.0
for _ in range(25):
    temperature = np.sqrt(low * high)
    loss, dx = idealmax.grad.cross_entropy(logits, labels, temperature=temperature)
    low, high = (temperature, high) if np.vdot(logits, dx) > 0 else (low, temperature)

print(f"temperature {temperature:.2f}: loss {idealmax.cross_entropy(logits, labels):.3f} becomes {loss:.3f}")

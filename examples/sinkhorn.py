"""Optimal transport by Sinkhorn's steps in the log domain, where exp(−cost/ε) itself would underflow."""

import numpy as np

import idealmax

EPSILON = 0.005
sources, sinks = np.linspace(0, 1, 40), np.linspace(2, 3, 50)
supply, demand = np.full(40, 1 / 40), np.full(50, 1 / 50)
gain = -((sources[:, None] - sinks) ** 2)

g = np.zeros(len(sinks))
for _ in range(600):
    f = EPSILON * (np.log(supply) - idealmax.logsumexp(gain, 1, bias=g, temperature=EPSILON))
    g = EPSILON * (np.log(demand) - idealmax.logsumexp(gain, 0, bias=f[:, None], temperature=EPSILON))

plan = supply[:, None] * idealmax.softmax(gain, 1, bias=g, temperature=EPSILON)
print(f"cost {-(plan * gain).sum():.3f}; demand is met to {abs(plan.sum(0) - demand).max():.0e}")

"""Fit a conditional logit to a keyed table, in which each trip has its own choice of modes."""

import numpy as np
import pandas as pd

import idealmax

rng = np.random.default_rng(0)
trips, modes = [f"trip {number}" for number in range(4000)], ["walk", "bus", "rail", "car"]
offers = pd.MultiIndex.from_product([trips, modes], names=["trip", "mode"]).to_frame(index=False)
offers = offers.sample(frac=0.7, random_state=rng).astype("category")  # in no order, and some are missing
features = pd.DataFrame(rng.uniform(0, 3, (len(offers), 2)), offers.index, ["cost", "time"])
utility = features @ [-1.0, -0.5] + rng.gumbel(size=len(offers))
chosen = utility == utility.groupby(offers.trip, observed=True).transform("max")

tastes = pd.Series(0.0, features.columns)
for _ in range(60):
    shares = idealmax.segment_softmax(features @ tastes, offers.trip)
    tastes += 1.5 * (chosen - shares) @ features / chosen.sum()  # the log-likelihood's gradient

log_likelihood = idealmax.segment_log_softmax(features @ tastes, offers.trip)[chosen].mean()
surplus = idealmax.segment_logsumexp(features @ tastes, offers.trip)  # a Series, indexed by trip

print(f"tastes {tastes.round(2).to_dict()}, log-likelihood per trip {log_likelihood:.3f}")
print(f"{surplus.idxmax()} has the best offers")

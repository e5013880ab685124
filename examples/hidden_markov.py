"""A hidden Markov model's forward pass: the likelihood of 4,096 throws of a die that is sometimes loaded."""

import numpy as np

import idealmax

start, moves = np.array([0.5, 0.5]), np.array([[0.95, 0.05], [0.1, 0.9]])
faces = np.array([[1 / 6] * 6, [0.1] * 5 + [0.5]])  # of the fair die and the loaded one

rng, state, throws = np.random.default_rng(0), 0, []
for _ in range(4096):
    state = rng.choice(2, p=moves[state])
    throws.append(rng.choice(6, p=faces[state]))
log_moves, evidence = np.log(moves), np.log(faces).T[throws]

forward = np.log(start)
for seen in evidence:
    forward = idealmax.logmatmulexp(forward, log_moves) + seen
by_steps = idealmax.logsumexp(forward)

# The product is associative, so all steps can also be multiplied in pairs: 12 calls in place of 4,096.
steps = log_moves + evidence[:, None, :]
while len(steps) > 1:
    steps = idealmax.logmatmulexp(steps[::2], steps[1::2])
by_halves = idealmax.logsumexp(idealmax.logmatmulexp(np.log(start), steps[0]))

if_fair = len(throws) * np.log(1 / 6)
print(
    f"log-likelihood {by_steps:.3f}, by halves {by_halves:.3f}; {if_fair:.3f} for a die that is always fair"
)

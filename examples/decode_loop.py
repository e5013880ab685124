"""Decode a batch of requests, each with its own settings and seed. None is affected by the others."""

from typing import NamedTuple

import numpy as np

import idealmax

VOCABULARY, END = 500, 0
# The stand-in for a model: row t scores the token that follows t.
TABLE = 3 * np.random.default_rng(0).standard_normal((VOCABULARY, VOCABULARY), np.float32)
TABLE[:, END] += 6


class Request(NamedTuple):
    """The defaults switch each filter off, so one call serves any mixture."""

    seed: int
    temperature: float = 1.0
    top_k: int = 0
    top_p: float = 1.0
    min_p: float = 0.0


def decode(requests, longest=12):
    """Each request's tokens with their log-probabilities. A request leaves the batch when it draws END."""
    generators = {request: np.random.default_rng(request.seed) for request in requests}
    outputs, last = {request: [] for request in requests}, dict.fromkeys(requests, 1)
    while last:
        _, temperature, top_k, top_p, min_p = map(np.array, zip(*last, strict=True))
        tokens, log_probs = idealmax.sample(
            TABLE[list(last.values())],
            temperature=temperature,
            top_k=top_k,
            top_p=top_p,
            min_p=min_p,
            rng=[generators[request] for request in last],
            return_log_prob=True,
        )
        for request, token, log_prob in zip(list(last), tokens.tolist(), log_probs.tolist(), strict=True):
            outputs[request].append((token, log_prob))
            last[request] = token
            if token == END or len(outputs[request]) == longest:
                del last[request]
    return outputs


requests = [Request(1, 0.0), Request(2, 0.8, top_p=0.9), Request(3, top_k=40), Request(4, 1.5, min_p=0.05)]
together = decode(requests)
alone = {request: decode([request])[request] for request in requests}
for request, output in together.items():
    tokens, log_probs = zip(*output, strict=True)
    print(f"{request}: {tokens}, log-probability {sum(log_probs):.2f}")
print("the same as one at a time:", together == alone)

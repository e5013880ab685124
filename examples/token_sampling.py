"""Draw text from a bigram model of letters, and measure the model's perplexity."""

import numpy as np

import idealmax

TEXT = "the cat sat on the mat and the rat ran at the cat that sat on the hat "
letters, tokens = np.unique(list(TEXT), return_inverse=True)

counts = np.zeros((len(letters), len(letters)))
np.add.at(counts, (tokens[:-1], tokens[1:]), 1)
logits = np.log(counts + 0.01)  # row t scores the letter that follows t

rng = np.random.default_rng(0)
drawn = [tokens[0]]
for _ in range(60):
    drawn.append(idealmax.sample(logits[drawn[-1]], temperature=0.8, top_p=0.9, rng=rng))
print("".join(letters[drawn]))

perplexity = np.exp(idealmax.cross_entropy(logits[tokens[:-1]], tokens[1:]))
print(f"perplexity {perplexity:.2f}; guessing among the letters gives {len(letters)}")

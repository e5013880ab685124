"""The output layer: a loss on the logits `h @ w.T + bias`, which exist only a block of tokens at a time."""

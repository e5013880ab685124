"""Fine-tune a tiny language model on answers alone, without ever holding all its logits."""

import torch

import idealmax

torch.manual_seed(0)
classes, width, prompt_length = 1000, 32, 4
embedding, body = torch.nn.Embedding(classes, width), torch.nn.Linear(width, width)
parameters = [*embedding.parameters(), *body.parameters()]

# Each text counts in sevens. A token's target is the next one, and the prompt's are ignored.
texts = (torch.randint(classes, (8, 1)) + 7 * torch.arange(17)) % classes
targets = texts[:, 1:].clone()
targets[:, :prompt_length] = -100

losses = []
for _ in range(20):
    hidden = body(embedding(texts[:, :-1]))
    # The output layer shares the embedding's matrix.
    loss = idealmax.linear_cross_entropy(hidden, embedding.weight, targets, z_loss=1e-4)
    loss.backward()
    with torch.no_grad():
        for parameter in parameters:
            parameter -= parameter.grad
            parameter.grad = None
    losses.append(loss.item())

with torch.no_grad():
    hidden = body(embedding(texts[:, :-1]))
    log_prob, entropy = idealmax.linear_log_prob(
        hidden, embedding.weight, targets, ignore_index=-100, return_entropy=True
    )
print(f"loss {losses[0]:.2f} becomes {losses[-1]:.2f}")
print(f"per answer: log-probability {log_prob.sum(1).mean():.2f}, entropy {entropy.sum(1).mean():.2f}")

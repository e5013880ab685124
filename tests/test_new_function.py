"""The function that the architecture page adds works on every kind of array, with no other change."""

from pathlib import Path

PAGE = Path(__file__).parent.parent / "docs" / "architecture.md"
CHECKS = """
import dask.array as da, jax, numpy as np, pandas as pd, torch

x = np.float32([[1, 2, 4], [0, 0, 1]])
t = torch.tensor(x, requires_grad=True)
wanted = t.softmax(-1).square().sum(-1)
(slope,) = torch.autograd.grad(wanted.sum(), t)
values = [*map(collision, (x, da.from_array(x, (1, 3)), pd.DataFrame(x))), jax.jit(collision)(x)]
slopes = [
    torch.autograd.grad(collision(t).sum(), t)[0],
    torch.vmap(torch.func.grad(collision))(t.detach()),
    jax.grad(lambda x: collision(x).sum())(x),
]
for got, right in [*((v, wanted.detach()) for v in values), *((s, slope) for s in slopes)]:
    np.testing.assert_allclose(np.asarray(got), right, 1e-5)
"""


def test_the_page_s_example(python):
    python(PAGE.read_text(encoding="utf-8").split("```python\n")[1].split("```")[0] + CHECKS)

"""The way in for `torch.compile`. It has a module of its own because importing the compiler takes seconds."""

from typing import Any

import numpy as np
import torch

from idealmax.adapters.torch import autograd, binary

run_operator = torch.compiler.allow_in_graph(autograd.run_operator)
differentiable = torch.compiler.allow_in_graph(binary.differentiable)


def own_copy(argument: Any) -> Any:
    """The compiler would save a NumPy array's own memory for `backward()`, and notice no change to it."""
    return (
        torch.ops.idealmax.copy(torch.from_numpy(argument)) if isinstance(argument, np.ndarray) else argument
    )

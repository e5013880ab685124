"""The way in for `torch.compile`. It has a module of its own because importing the compiler takes seconds."""

import torch

from idealmax.arrays.torch import autograd

run_operator = torch.compiler.allow_in_graph(autograd.run_operator)

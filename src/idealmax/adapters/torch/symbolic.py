"""The proxies of `torch.fx.symbolic_trace`. They have no shape, so the graph records the whole call."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from idealmax.core.op import OWN, Arguments, Op, X, op_named, packed


def around(apply: Callable[..., Any], op: Op, arguments: Arguments, out: Any) -> Any:
    """Record `apply(op, arguments, out)`. A graph can hold a tensor as a constant, but not a NumPy array."""
    record = arguments[X].tracer.create_proxy
    values = tuple(torch.tensor(value) if type(value) is np.ndarray else value for value in arguments)
    result = record(
        "call_function", apply, (record("call_function", op_named, (op.name,), {}), values, out), {}
    )
    count = len(op.results(*arguments[OWN:]))
    return result if count == 1 else packed([result[item] for item in range(count)])

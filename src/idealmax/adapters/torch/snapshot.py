"""Arguments that are not tensors, made fit to be kept for `backward()` or handed to an operator."""

from __future__ import annotations

from copy import deepcopy
from typing import Any

import numpy as np
import torch
from torch import Tensor

from idealmax.adapters.torch.tensors import adopt
from idealmax.core.op import AXIS, WHERE, Arguments, Op, X
from idealmax.core.scores import check_where, mask_of, refuse_mask

_SAFE = (Tensor, bool, int, float, str, torch.dtype, torch.SymInt, torch.SymFloat, torch.SymBool)


def snapshot(op: Op, arguments: Arguments) -> list[Any]:
    """Copies of arrays and lists, since autograd notices a change only in a tensor. Masks join `where`."""
    values, masks = list(arguments), []
    for at, value in enumerate(arguments):
        if value is None or isinstance(value, _SAFE):
            continue
        if op.names[at] not in ("where", "bias", *op.logits):
            refuse_mask(op.names[at], value)
        elif mask_of(value) is not None:
            masks.append(value.mask)
        as_array = isinstance(value, list | np.ndarray | memoryview) and at != AXIS
        values[at] = np.array(value) if as_array else deepcopy(value)
    x = values[X]
    for mask in masks:
        check_where("bool", mask.shape, tuple(x.shape))
        kept = adopt(~mask, x)
        values[WHERE] = kept if values[WHERE] is None else torch.where(kept, adopt(values[WHERE], x), False)
    return values

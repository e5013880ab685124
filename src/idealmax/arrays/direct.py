"""Calls on plain NumPy arrays that the compiled front checks, allocates for and launches, at any shape."""

from __future__ import annotations

from typing import Any

import numpy as np

from idealmax.arrays import ndarray
from idealmax.rules.loading import load
from idealmax.rules.scores import Options
from idealmax.rules.settings import COMPILES


class Direct:
    """`run(x, axis, *options, *own)` gives what the CPU's declared function `name` gives for `own`.

    It gives None for a call that needs converting or is wrong in any way, and the caller then checks it in
    Python.
    """

    def __init__(self, name: str) -> None:
        self.name, self.run = name, self._first_run if COMPILES else lambda *_: None

    def _first_run(self, *arguments: Any) -> Any:
        def learn(key: int, x: Any, axis: Any, *others: Any) -> None:
            scores = ndarray.unwrap(x, axis, Options(*others[: len(Options._fields)]))
            if not scores.x.size:
                return  # it says nothing about other calls with these types
            declared = getattr(ndarray.backend(scores), self.name, None)
            plain = type(x) is np.ndarray and hasattr(declared, "teach")
            if not (plain and declared.teach(head, key, scores, (x, axis, *others))):  # type: ignore[union-attr]
                runtime.decline(head, key, (x, axis, *others))

        runtime = load("idealmax.cpu.runtime")
        self.run, head = runtime.new_front(learn)
        return self.run(*arguments)

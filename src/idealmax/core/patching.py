"""Replacing another library's functions, under every name by which a loaded module holds them."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from types import ModuleType
from typing import Any

from idealmax.core.loading import busy, load


class Patch:
    """Puts `functions` in place of their namesakes in `library`, until the last `begin` has been ended."""

    def __init__(self, library: str, *functions: Callable[..., Any]) -> None:
        self.library, self.ours, self.depth = library, functions, 0
        self.theirs: tuple[Any, ...] = ()
        self.already_ours: set[tuple[ModuleType, str]] = set()

    def begin(self) -> ExitStack:
        """The result ends the patch if it is used as a context manager."""
        with busy:
            if not self.depth:
                self.theirs = tuple(getattr(load(self.library), ours.__name__) for ours in self.ours)
                self.already_ours = {(module, name) for module, name, _ in _holders(self.ours)}
            for module, name, number in _holders(self.theirs):
                _globals(module)[name] = self.ours[number]
            self.depth += 1
        ending = ExitStack()
        ending.callback(self._end)
        return ending

    def _end(self) -> None:
        """It searches again, since a module that was imported meanwhile got ours from the library."""
        with busy:
            self.depth -= 1
            for module, name, number in () if self.depth else _holders(self.ours):
                if (module, name) not in self.already_ours:
                    _globals(module)[name] = self.theirs[number]


def _globals(module: ModuleType) -> dict[str, Any]:
    """Unlike `vars`, this does not make a lazy module load itself."""
    return object.__getattribute__(module, "__dict__")


def _holders(functions: tuple[Any, ...]) -> Iterator[tuple[ModuleType, str, int]]:
    """Each module and name that holds one of `functions`, with that function's number."""
    numbers = {id(function): number for number, function in enumerate(functions)}
    for module in sys.modules.copy().values():
        if issubclass(type(module), ModuleType):
            for name, value in _globals(module).copy().items():
                if id(value) in numbers:
                    yield module, name, numbers[id(value)]

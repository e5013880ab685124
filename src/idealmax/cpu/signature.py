"""A kernel with its flags and its operands' types: all of a call but its shape, strides and values."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import Any

import numpy as np

from idealmax.core.numpy_types import name_of
from idealmax.cpu import runtime
from idealmax.cpu.binding.recipe import MOST_ARGUMENTS, Recipe, Step
from idealmax.cpu.compiler import addresses_of
from idealmax.cpu.driver import work
from idealmax.cpu.kernel import Kernel
from idealmax.cpu.simd import Format
from idealmax.cpu.variant import LAYOUTS, MOST_OPERANDS, Access, Choice, Operand, Traits, Variant

Types = tuple[bool, str, str]
"""A `Scores`' `reciprocal`, `work` and `result`."""
UNLIMITED = 2**63 - 1


def compiled(variant: Variant) -> int:
    """The address of the variant's code."""
    return addresses_of(repr(variant), (3, partial(work, variant)))[0]


class Signature:
    """Its `table` is what `entry.run` takes: the list of compiled variants, the `Traits`, and the itemsizes.

    Unless it `gathers`, it compiles no variant in which an operand needs several strides along a slice.
    """

    def __init__(
        self,
        kernel: type[Kernel],
        flags: tuple[str, ...],
        types: Types,
        dtypes: tuple[tuple[str, np.dtype[Any]], ...],
        gathers: bool,
    ) -> None:
        reciprocal, work_type, result = types
        computed = "float64" if kernel.in_float64 else work_type
        formats = {name: Format(name_of(dtype), dtype.itemsize, not dtype.isnative) for name, dtype in dtypes}
        operands = tuple(
            Operand(name, form, kernel.role(name), "strided", False) for name, form in formats.items()
        )
        self.gathers = gathers
        self.base = Variant(
            kernel, flags, reciprocal, work_type, computed, result, "rows", 0, 0, False, False, 0, operands
        )

        def bits(role: str, raw: str | None = None) -> int:
            return sum(
                1 << i for i, o in enumerate(operands) if o.role == role and raw in (None, o.format.raw)
            )

        traits = Traits(
            itemsize=8 if computed == "float64" else 4,
            splits=int(kernel.splits),
            longest_panel=int(min(kernel.longest_panel, UNLIMITED)),
            stashes=int(kernel.stashes),
            one_row=int(kernel.one_row),
            panels=len(self.base.panels),
            reads=bits("read"),
            writes=bits("write"),
            holders=bits("write", computed),
        )
        itemsizes = [operand.format.itemsize for operand in operands]
        self.table = runtime.words([0, *traits, *itemsizes, *[0] * (MOST_OPERANDS - len(operands))])

    def add_variant(self, address: int) -> list[str] | None:
        """Compile what the `Choice` at `address` describes, or name the operands that need gathering."""
        choice = Choice(*runtime.words_at(address, len(Choice._fields)))
        operands = tuple(
            operand._replace(access=_access(choice, 1 << i), nested=bool(choice.nested >> i & 1))
            for i, operand in enumerate(self.base.operands)
        )
        if choice.nested and not self.gathers:
            return [operand.name for operand in operands if operand.nested]
        variant = self.base._replace(
            layout=LAYOUTS[choice.layout],
            lanes=choice.lanes,
            group=choice.group,
            split=bool(choice.split),
            stashes=bool(choice.stashes),
            depth=choice.depth,
            operands=operands,
        )
        runtime.add_record(self.table, choice, [compiled(variant)])
        return None

    def teach(
        self,
        head: runtime.Words,
        key: int,
        steps: Sequence[Step[int]],
        results: int = 0,
        one_axis: bool = False,
        most: int = UNLIMITED,
        room: int = 0,
        ignored: int = 0,
        averages: bool = False,
        beyond: int = 0,
    ) -> None:
        """Give a binding the `Recipe` for the arguments whose key is at the address `key`."""
        recipe = Recipe(
            self.table.ctypes.data,
            runtime.address(self.add_variant),
            len(steps),
            results,
            one_axis,
            most,
            room,
            ignored,
            averages,
            beyond,
        )
        runtime.add_record(
            head, runtime.words_at(key, MOST_ARGUMENTS), [*recipe, *(part for step in steps for part in step)]
        )


signature_for: Callable[..., Signature] = cache(Signature)


def _access(choice: Choice[int], bit: int) -> Access:
    return "unit" if choice.unit & bit else "zero" if choice.zero & bit else "strided"

"""A small vocabulary of vector operations, and the only code that touches LLVM.

A kernel is Python that runs once, when it is compiled. Its numbers are `Value`s, and each operation on
them appends an instruction to the function being compiled. Python's own `if` and `for` therefore choose and
repeat code at compile time; `when` and `loop` do so at run time.
"""

from idealmax.cpu.simd.compress import store_kept
from idealmax.cpu.simd.control import (
    StackArray,
    Variable,
    earlier,
    either,
    here,
    leaves,
    loop,
    mapped,
    precedes,
    rarely,
    repeat,
    split,
    when,
)
from idealmax.cpu.simd.formats import Format
from idealmax.cpu.simd.lookup import look_up, table_size
from idealmax.cpu.simd.memory import Pointer, call_c, forget_memory, pause, routine, stack
from idealmax.cpu.simd.values import (
    Number,
    Value,
    concat,
    constant,
    fma,
    in_step,
    iota,
    maximum,
    minimum,
    pinned,
    select,
    vector,
    word,
)

__all__ = [
    "Format",
    "Number",
    "Pointer",
    "StackArray",
    "Value",
    "Variable",
    "call_c",
    "concat",
    "constant",
    "earlier",
    "either",
    "fma",
    "forget_memory",
    "here",
    "in_step",
    "iota",
    "leaves",
    "look_up",
    "loop",
    "mapped",
    "maximum",
    "minimum",
    "pause",
    "pinned",
    "precedes",
    "rarely",
    "repeat",
    "routine",
    "select",
    "split",
    "stack",
    "store_kept",
    "table_size",
    "vector",
    "when",
    "word",
]

"""What tells one kind of call from another: its arrays' layouts, and its other arguments except θ."""

from __future__ import annotations

from types import FunctionType, NoneType
from typing import NamedTuple

import numpy as np

from idealmax.cpu.front.objects import DTYPE, NDIM, SHAPE, STRIDES, length, python, type_of
from idealmax.cpu.simd import Pointer, Value, Variable, constant, loop, stack, when
from idealmax.cpu.simd.entry import fields, item_of
from idealmax.rules.backend import ORDINARY_SCALES

TYPES = (np.ndarray, int, float, np.float64, str, tuple, NoneType, bool, type, FunctionType)
"""An argument of any other type has no key. The last four go by identity."""
_MOST_ARGUMENTS, _MOST_AXES = 16, 64


class Reading(NamedTuple):
    key: Value
    """New bytes, or 0 if the call has no key or memory has run out."""
    scale: Value


class _Words:
    def __init__(self) -> None:
        self.space, self.count = (
            stack(8 * _MOST_ARGUMENTS * (3 + 2 * _MOST_AXES)),
            Variable(constant(0, "int64")),
        )
        self.sound = Variable(constant(1, "bool"))

    def add(self, *words: Value) -> None:
        for word in words:
            (self.space + 8 * self.count.get()).store(word)
            self.count.set(self.count.get() + 1)

    def require(self, condition: Value) -> None:
        self.sound.set(self.sound.get() & condition)

    def integer(self, item: Value) -> Value:
        overflow = stack(4)
        value = python("PyLong_AsLongLongAndOverflow", Pointer.at(item), overflow)
        self.require(overflow.load("int32") == 0)
        return value


def read(request: Value, types: Value, scales: tuple[int, ...]) -> Reading:
    """Of the tuple `request`, given `TYPES`. At the places `scales` it may have an ordinary θ or None."""
    array, integer, real, double, text, several, none, *others = (
        item_of(types, i) for i in range(len(TYPES))
    )
    words, scale = _Words(), Variable(constant(1, "float64"))
    words.require(length(request) <= _MOST_ARGUMENTS)
    for place in loop(0, length(request)):
        item = item_of(request, place)
        kind, is_scale = type_of(item), (place == scales[0]) | (place == scales[1])
        with when(words.sound.get()):
            words.add(kind)
        with when(words.sound.get() & (kind != none)):
            with when(is_scale):
                scale.set(scale.get().full(0))
                with when(kind == integer):
                    scale.set(words.integer(item).to("float64"))
                with when((kind == real) | (kind == double)):
                    scale.set(fields(item).load("float64"))
                words.require((scale.get() >= ORDINARY_SCALES[0]) & (scale.get() <= ORDINARY_SCALES[1]))
            with when(~is_scale):
                before = words.count.get()
                with when(kind == array):
                    _add_layout(words, item)
                with when(kind == integer):
                    words.add(words.integer(item))
                with when(kind == text):
                    words.add(python("PyObject_Hash", Pointer.at(item)))
                with when(kind == several):
                    _add_axes(words, item, integer)
                with when((kind == others[0]) | (kind == others[1]) | (kind == others[2])):
                    words.add(item)
                words.require(words.count.get() > before)
    key = Variable(request.full(0))
    with when(words.sound.get()):
        key.set(python("PyBytes_FromStringAndSize", words.space, 8 * words.count.get()))
    return Reading(key.get(), scale.get())


def _add_layout(words: _Words, array: Value) -> None:
    own = fields(array)
    ndim = (own + 8 * NDIM).load("int32").to("int64")
    words.add(fields(own.word(DTYPE)).word(1), ndim)  # the type's kind, byte order and number
    for axis in loop(0, ndim):
        words.add(*(Pointer.at(own.word(field)).word(axis) for field in (SHAPE, STRIDES)))


def _add_axes(words: _Words, axes: Value, integer: Value) -> None:
    with when(length(axes) <= _MOST_AXES):
        words.add(length(axes))
        for place in loop(0, length(axes)):
            axis = item_of(axes, place)
            words.require(type_of(axis) == integer)
            with when(type_of(axis) == integer):
                words.add(words.integer(axis))

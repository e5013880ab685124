"""How array elements are stored, and their conversion to and from the types that kernels compute in."""

from __future__ import annotations

from typing import NamedTuple

from idealmax.cpu.simd import target
from idealmax.cpu.simd.values import Value, maximum, minimum, pinned, recut, select


class Format(NamedTuple):
    """A NumPy dtype, by name."""

    name: str
    itemsize: int
    swapped: bool = False

    @property
    def raw(self) -> str:
        """The type that is loaded and stored."""
        plain = self.name in ("float32", "float64") and not self.swapped
        return self.name if plain else f"int{8 * self.itemsize}"

    def decode(self, raw: Value, dtype: str) -> Value:
        if self.swapped:
            raw = raw.apply("bswap")
        if self.name == "bool":
            return (raw != 0).to(dtype)
        if self.name == "bfloat16":
            return (raw.to("int32", unsigned=True) << 16).view("float32").to(dtype)
        if self.name == "float16":
            return (raw.view("float16").to("float32") if target.TARGET.halves else _from_half(raw)).to(dtype)
        if self.name.startswith("float"):
            return raw.view(self.name).to(dtype)
        return raw.to(dtype, unsigned=self.name.startswith("u"))

    def encode(self, value: Value) -> Value:
        if self.name == "bfloat16":
            raw = _to_bfloat(value.to("float32"))
        elif self.name == "float16":
            single = value.to("float32")
            raw = single.to("float16").bits() if target.TARGET.halves else _to_half(single)
        else:
            raw = value.to(self.name).view(self.raw)
        return raw.apply("bswap") if self.swapped else raw


def _to_bfloat(x: Value) -> Value:
    """Round to the nearest upper 16 bits, ties away from 0."""
    rounded = select(x != x, -1, x.bits() + 0x8000)
    if target.TARGET.name == "AVX-512" and x.lanes >= 32:  # one permutation packs two registers
        return recut(pinned(rounded), "int16").shuffle(range(1, 2 * x.lanes, 2))
    return (rounded >> 16).to("int16")


def _from_half(raw: Value) -> Value:
    bits = raw.to("int32")
    moved = (bits & 0x7FFF) << 13
    magnitude = (moved.view("float32") * 2.0**112).bits()  # corrects the exponent's bias, subnormals included
    magnitude = select((bits & 0x7C00) == 0x7C00, moved | 0x7F800000, magnitude)
    return (magnitude | (bits & -(2**31))).view("float32")


def _to_half(x: Value) -> Value:
    """Adding 2^13 times the number's own power of two makes float32 round to float16's precision."""
    magnitude = minimum(abs(x), 65536.0)
    power = maximum(magnitude, 2.0**-14).bits() & 0x7F800000
    rounder = power + (13 << 23)
    significand = (magnitude + rounder.view("float32")).bits() - rounder
    half = ((power - (113 << 23)) >> 13) + significand
    return (select(x != x, 0x7E00, half) | ((x.bits() >> 16) & 0x8000)).to("int16")

"""The compiled backend. Until its kernels exist, it hands every call to the portable path."""

from importlib import import_module


def __getattr__(name: str) -> object:
    return getattr(import_module("idealmax.portable"), name)

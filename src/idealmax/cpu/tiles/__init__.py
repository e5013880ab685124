"""Tiles: a few slices at a time, walked in vectors. They keep kernels apart from axes, strides and types."""

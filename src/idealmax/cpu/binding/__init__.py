"""The way from Python into the kernels, compiled: in Python its steps take longer than a small softmax."""

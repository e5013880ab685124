"""The Triton backend, for PyTorch's CUDA tensors: the core and cross-entropy, each with its gradient."""

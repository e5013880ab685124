"""The Triton backend, for CUDA tensors: the core, the losses and entropy, each with its gradient."""

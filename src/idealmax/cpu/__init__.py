"""The compiled backend, for NumPy arrays that are not empty: vector kernels on LLVM."""

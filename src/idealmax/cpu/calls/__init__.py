"""The backend's functions on NumPy arrays: each allocates its results and launches a kernel."""

"""The functions, each as passes over a tile."""

"""An adapter per array library. Each has `apply(op, arguments, out)` and `decide`, and names no function."""

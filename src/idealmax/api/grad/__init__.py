"""The signatures behind `idealmax.grad`."""

from portable.jax_formulas import in_xla  # noqa: F401

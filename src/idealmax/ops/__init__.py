"""A module per function or close family: its public signature, then the `Op` that describes it."""

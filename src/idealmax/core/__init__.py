"""What a call means in any array library: the `Op`, its checks, and the arithmetic that formulas share."""

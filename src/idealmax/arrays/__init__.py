"""One module per array library: unwrap the arguments, choose a backend, wrap the result."""

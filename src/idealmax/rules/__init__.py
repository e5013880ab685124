"""What a call means, whichever library holds the array and whichever backend does the work."""

"""What each function adds to the passes: its state, and what it writes."""

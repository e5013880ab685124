"""The public signatures and their documentation."""

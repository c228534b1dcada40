"""Models from names and a few labels."""

"""Zero-shot classes from attributes."""

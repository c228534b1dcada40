"""A catalogue whose stock changes: the alarm of `score`, `calibrate`, and stable splits."""

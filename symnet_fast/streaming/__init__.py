"""Scoring jobs of any size: their sources, journal and overlapped pipeline, in one process or on Ray."""

"""Adapts what earlier releases stored, where it needs more than a default for a missing key."""

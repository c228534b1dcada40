"""Teaches a small backbone to tag as a large model does."""

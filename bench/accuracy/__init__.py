"""Accuracy against plain classifiers on the same features."""

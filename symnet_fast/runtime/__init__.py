"""Scoring a trained model on the fused operators."""

"""Fitting a SymNet: losses, recipes, the training loop and calibration."""

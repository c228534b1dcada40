"""How far tags can be trusted: calibration, thresholds, unknown inputs, label review and groups."""

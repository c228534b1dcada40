"""Label tables, the layouts of the field's benchmarks, splits and class tables."""

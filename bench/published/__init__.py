"""Results on published benchmarks, and the test of the paper's axioms."""

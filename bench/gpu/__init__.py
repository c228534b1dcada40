"""The GPU benchmark. `make gpu` runs it; docs/results.md explains the method."""

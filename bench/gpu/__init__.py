"""The GPU benchmark. `make gpu` runs it; docs/speed.md explains the method."""

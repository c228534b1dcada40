"""The benchmarks: `python -m bench --help` lists them, and docs/results.md has their results and methods."""

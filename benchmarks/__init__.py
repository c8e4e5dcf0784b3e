"""The commands behind every figure in the docs. Run them from the root: `python -m benchmarks.NAME`."""

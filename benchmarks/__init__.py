"""tokext and its peers, side by side on the same files. docs/benchmarks.md gives the method."""

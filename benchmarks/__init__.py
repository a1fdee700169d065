"""Benchmarks against the original implementations. Run them with `make bench`."""

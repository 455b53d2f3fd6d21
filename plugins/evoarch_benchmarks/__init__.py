"""Benchmark problems on bit strings and graphs, and the code that NAS benchmarks share."""

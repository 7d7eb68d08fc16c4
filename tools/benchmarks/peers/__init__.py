"""Runs peer libraries, which are the baselines of the benchmarks and studies."""

"""Throughput benchmarks and profilers. Run them on an idle machine."""

"""Runs the behavior policy in the environments, and emits sequences and episodes."""

"""Errors, validation, files, signals and other helpers that are independent of RL."""

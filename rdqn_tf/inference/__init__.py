"""Runs a trained policy on NumPy arrays."""

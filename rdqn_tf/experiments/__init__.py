"""Sweeps, hyperparameter searches, and the worker pools that run them."""

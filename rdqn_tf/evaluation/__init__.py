"""Evaluates a policy on new episodes."""

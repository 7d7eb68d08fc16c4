"""Converts gin files, bindings and Python objects to a frozen `Config`, and compares settings."""

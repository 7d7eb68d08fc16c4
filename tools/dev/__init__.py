"""Stress tests for developers."""

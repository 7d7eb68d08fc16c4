"""The Python API: `learn`, `load` and `compare`."""

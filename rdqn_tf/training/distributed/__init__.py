"""Training on several devices, and collection on several machines."""

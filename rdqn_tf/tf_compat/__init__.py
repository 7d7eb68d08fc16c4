"""Every use of a private API of TensorFlow, Keras or TF-Agents, and their import settings."""

"""The environments that this package registers with Gymnasium."""

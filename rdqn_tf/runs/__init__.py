"""What a run stores on disk: its directory, checkpoints, logs and their migrations."""

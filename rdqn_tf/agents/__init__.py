"""`RDQNAgent`, with its heads, policies, optimizers and schedules."""

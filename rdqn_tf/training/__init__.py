"""The training loop, the learner and batch source that it drives, and the hooks that it calls."""

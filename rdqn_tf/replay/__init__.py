"""The replay buffer, its storage back ends, and the sequences that they hold."""

"""The wrappers between a user's environment and the agent."""

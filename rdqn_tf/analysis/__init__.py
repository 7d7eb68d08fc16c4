"""Exact analysis of the return operator of a rule on a tabular MDP, without training."""

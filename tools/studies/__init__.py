"""The resumable experiments that produce docs/results/ and docs/figures/."""

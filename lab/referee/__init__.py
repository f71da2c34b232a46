"""Judges a lab run against the engine's ten promises, from evidence that the engine cannot touch."""

"""Pods that have not finished starting: which phase each is in, how long it may take, and what then."""

"""Decisions about GPU nodes and the work on them, made on a snapshot: no I/O, and time is an argument."""

"""Reads what benchmarks print, and judges it."""

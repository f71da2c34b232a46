"""Measurements, each beside its baselines. Run one as `python -m benchmarks.NAME`."""

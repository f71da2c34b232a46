"""Switches machines off and on."""

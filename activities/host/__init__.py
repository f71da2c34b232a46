"""Runs scripts on a machine, through a privileged pod."""

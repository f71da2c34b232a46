"""Stand-ins for the GPU operators, with the traps of the real ones."""

"""The simulated machines. They read pods as data, and never execute anything."""

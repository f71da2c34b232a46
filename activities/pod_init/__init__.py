"""What is done about workloads whose pods do not start."""

"""What the owners of workloads are told, and what they can ask."""

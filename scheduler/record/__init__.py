"""What is kept of each time that a node is out of service."""

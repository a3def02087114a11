"""History: the entries of a host's attempts and slots, on their way into the store or a file, and their pruning."""

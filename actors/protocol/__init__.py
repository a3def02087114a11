"""What actors and supervisors say to each other."""

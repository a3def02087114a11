"""What is drawn in a terminal: the live view, and the tables that commands print."""

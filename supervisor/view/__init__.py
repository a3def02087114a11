"""What people read: the live view, tables and log lines."""

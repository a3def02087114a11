"""The spare line, which finds work in the user's own table."""

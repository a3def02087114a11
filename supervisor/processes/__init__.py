"""This host's processes: starting, watching, scaling and replacing actors."""

"""What the supervisor does to the world: processes, files, the broker, systemd."""

"""What an app's supervisors tell each other through the broker, and how each host keeps it."""

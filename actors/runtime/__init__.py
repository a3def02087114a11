"""What runs inside an actor process."""

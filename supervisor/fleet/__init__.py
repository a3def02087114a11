"""This host among the others: what they tell each other through the broker, and what is kept of it."""

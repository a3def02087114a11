"""The web view's routes. Each file asks `Admin` for one section's data, and passes it to a template."""

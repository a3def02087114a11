"""A Django project for the breadth benchmark."""

"""The broker, the store and the kernel."""

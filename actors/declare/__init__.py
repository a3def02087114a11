"""What users write: an app and its jobs."""

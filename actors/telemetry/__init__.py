"""Tells Sentry and OpenTelemetry of sends and runs, if the app has set them up."""

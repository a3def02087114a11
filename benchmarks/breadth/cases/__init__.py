"""One file for each feature. Every file here is imported, so import a heavy library inside the case that uses it."""

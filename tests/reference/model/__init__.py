"""What may and must happen to work in the store. It has no SQL, and imports nothing of the product."""

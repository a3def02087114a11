"""The web view: pages that show what `Admin` knows, and forms that call it."""

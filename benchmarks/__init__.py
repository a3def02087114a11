"""Gives the same work to Perennial and its peers. Run it with scripts/benchmark."""

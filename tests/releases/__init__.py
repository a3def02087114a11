"""Installing a release, and upgrading from earlier ones."""

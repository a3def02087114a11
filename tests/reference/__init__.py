"""A reference model of the features that use the store, and the stories that compare the engine with it."""

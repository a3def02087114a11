"""Evidence for the promises: a history checker, a simulation and a chaos run."""

"""Real servers and faults for the tests, the chaos run and the benchmark. Nothing here outlives its process."""

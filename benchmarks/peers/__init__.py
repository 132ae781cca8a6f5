"""The race against every engine that a user could pick instead: `python -m benchmarks.peers`."""

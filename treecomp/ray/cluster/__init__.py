"""Connect to a cluster, and find out what each of its nodes can run."""

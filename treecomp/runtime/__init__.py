"""Link objects, call them, and share one pool of threads."""

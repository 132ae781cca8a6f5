"""Spread a call over the nodes: cut it into shards, send those out, and join their results."""

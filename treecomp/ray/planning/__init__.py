"""Measure a cluster, and estimate where scoring is quickest."""

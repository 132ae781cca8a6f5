"""Benchmarks: `python -m benchmarks` beside the trainers, `python -m benchmarks.peers` beside other engines.

They read /proc for memory and CPU time, so they need Linux.
"""

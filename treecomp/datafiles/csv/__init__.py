"""Delimited text: its layout, its records, and which of those are rows."""

"""Serve a few rows without the general path, whose Python would take longer than scoring them."""

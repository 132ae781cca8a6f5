"""The artifact format and the cache. Neither knows what its bytes mean."""

"""A folder on disk that keeps what has been compiled."""

"""Turn models into stored code, by way of the cache, in one process or several."""

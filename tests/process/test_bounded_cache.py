from treecomp.process.bounded_cache import BoundedCache


def test_a_cycle_just_longer_than_the_cache_mostly_hits():
    cache = BoundedCache(16)
    misses = [cache.add(key, key) for _ in range(100) for key in range(17) if key not in cache]
    assert len(cache) in (15, 16)  # A sweep leaves some room.
    assert len(misses) < 1700 / 5

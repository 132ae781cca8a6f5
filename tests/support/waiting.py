"""Wait for what another thread or process does."""

import time

PATIENCE_SECONDS = 180  # It only turns a hang into a failure.


def wait_until(condition):
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)

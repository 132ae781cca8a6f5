"""The thread pool's native code, which depends on no model. `runtime/threads.py` starts the threads.

A *job* is a function to call for pieces 0 to n - 1. Its caller and some *helpers*, the pool's threads, each
take the next piece from an atomic counter until none is left. None of them needs the GIL for that.

Each helper sleeps on a lock in a *mailbox* of its own. To *recruit* it, a thread puts the job in that mailbox
and releases the lock. Each recruit finds two more, so that waking many threads takes only a few steps.
"""

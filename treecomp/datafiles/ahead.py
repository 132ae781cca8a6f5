"""Work on the next batches in threads, while the caller handles the present one."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

from treecomp.errors import TreecompError
from treecomp.process.cpus import thread_count

Item = TypeVar("Item")
Result = TypeVar("Result")

_MOST_THREADS = 8  # Each holds a batch, and more would only wait for the caller.


def map_ahead(
    function: Callable[[Item], Result], items: Iterable[Item], n_jobs: int | None
) -> Iterator[Result]:
    """Map the items in threads. Unlike `Executor.map`, it takes only a few ahead, so memory is bounded."""
    threads = min(thread_count(n_jobs), _MOST_THREADS)
    if threads == 1:
        yield from map(function, items)
        return
    pending: deque[Future[Result]] = deque()
    with ThreadPoolExecutor(threads) as pool:
        for future in _submit_each(pool, function, items):
            pending.append(future)
            if len(pending) > threads:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()


def _submit_each(
    pool: ThreadPoolExecutor, function: Callable[[Item], Result], items: Iterable[Item]
) -> Iterator[Future[Result]]:
    """Yield a future for each item. An error from `items` waits for its turn, as it would on one thread."""
    try:
        for item in items:
            yield pool.submit(function, item)
    except TreecompError as error:
        failure: Future[Result] = Future()
        failure.set_exception(error)
        yield failure

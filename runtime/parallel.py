"""Running work side by side. Threads are enough: the kernels, the backends and deflate all release the GIL."""

import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor


def gather[Result](calls: Iterable[Callable[[], Result]], threads: int) -> list[Result]:
    """The results of `calls`, or the first one's error once those under way have ended."""
    if threads == 1:
        return [call() for call in calls]
    with ThreadPoolExecutor(threads) as pool:
        return list(pool.map(lambda call: call(), calls))


def uninterrupted[Result](call: Callable[[], Result]) -> Result:
    """Keeps Ctrl-C out of `call`: in a callback from C, it would be lost or become another error.

    An interrupted caller may go on before `call` has ended, so `call` must take its own locks.
    """
    if threading.current_thread() is not threading.main_thread():
        return call()
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(call).result()


def ordered_map[Item, Result](
    function: Callable[[Item], Result], items: Iterable[Item], threads: int
) -> Iterator[Result]:
    """Like `map`, and only a few items ahead of the consumer, so that memory doesn't grow with their number."""
    if threads == 1:
        yield from map(function, items)
        return
    with ThreadPoolExecutor(threads) as pool:
        pending: deque[Future[Result]] = deque()
        for item in items:
            pending.append(pool.submit(function, item))
            if len(pending) > 2 * threads:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()

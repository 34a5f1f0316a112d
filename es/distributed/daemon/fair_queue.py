"""Sharing a worker's slots among its clients."""

import threading
from collections import Counter, deque
from collections.abc import Hashable
from typing import Generic, TypeVar

T = TypeVar("T")


class FairQueue(Generic[T]):
    """A queue of jobs that shares a worker's slots among its clients.

    A free slot goes to the client that has the fewest running; among equals, each in turn.
    """

    def __init__(self) -> None:
        self._waiting: dict[Hashable, deque[T]] = {}
        self._running: Counter[Hashable] = Counter()
        self._changed = threading.Condition()
        self._closed = False

    @property
    def running(self) -> int:
        with self._changed:
            return self._running.total()

    @property
    def queued(self) -> int:
        with self._changed:
            return sum(map(len, self._waiting.values()))

    def put(self, client: Hashable, item: T) -> bool:
        """Adds the item, or returns False if the queue is closed."""
        with self._changed:
            if not self._closed:
                self._waiting.setdefault(client, deque()).append(item)
                self._changed.notify()
            return not self._closed

    def take(self) -> T | None:
        """Waits for an item, which counts as running until `done`. Gives None once closed."""
        with self._changed:
            self._changed.wait_for(lambda: self._waiting or self._closed)
            if self._closed:
                return None
            client = min(self._waiting, key=self._running.__getitem__)
            items = self._waiting.pop(client)
            if len(items) > 1:
                self._waiting[client] = items
            self._running[client] += 1
            return items.popleft()

    def done(self, client: Hashable) -> None:
        with self._changed:
            self._running -= Counter([client])  # This drops a count that reaches zero.

    def close(self) -> list[T]:
        """Returns the items that never started."""
        with self._changed:
            self._closed = True
            left = [item for items in self._waiting.values() for item in items]
            self._waiting.clear()
            self._changed.notify_all()
            return left

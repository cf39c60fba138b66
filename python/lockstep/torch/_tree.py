"""The fixed tree in which lanes add, whichever processes have them."""

from collections.abc import Callable
from typing import Generic, TypeVar

T = TypeVar("T")


def lanes_of(rank: int, processes: int, lanes: int) -> range:
    return range(lanes * rank // processes, lanes * (rank + 1) // processes)


class Tree(Generic[T]):
    """Takes subtrees' sums in the order of their lanes, and keeps those of the largest that are whole."""

    def __init__(self, add: Callable[[T, T], T]) -> None:
        self._add = add
        self.sums: list[tuple[range, T]] = []

    def append(self, lanes: range, value: T) -> None:
        while self.sums and len(self.sums[-1][0]) == len(lanes) and lanes.stop % (2 * len(lanes)) == 0:
            left, earlier = self.sums.pop()
            lanes, value = range(left.start, lanes.stop), self._add(earlier, value)
        self.sums.append((lanes, value))

    def total(self) -> T:
        ((_, value),) = self.sums
        return value

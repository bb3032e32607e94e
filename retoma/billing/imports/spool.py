"""Each pass over a file leaves its result on disk for the next, so that memory does not grow with the rows."""

import pickle
from collections.abc import Iterator
from typing import IO

CHUNK_ROWS = 500


class Spool[T]:
    def __init__(self, scratch: IO[bytes]) -> None:
        """`scratch` is a temporary file that nothing else can reach."""
        self._scratch = scratch
        self._chunk_count = 0
        self.count = 0

    def add(self, chunk: list[T]) -> None:
        if chunk:
            pickle.dump(chunk, self._scratch, pickle.HIGHEST_PROTOCOL)
            self._chunk_count += 1
            self.count += len(chunk)

    def __iter__(self) -> Iterator[list[T]]:
        self._scratch.seek(0)
        return (pickle.load(self._scratch) for _ in range(self._chunk_count))

"""SIGINT and SIGTERM. Both always have a handler: a container's first process ignores a signal that has none."""

import asyncio
import os
import signal
from collections.abc import Callable

_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)


def exit_on_signal() -> None:
    for number in _STOP_SIGNALS:
        signal.signal(number, lambda received, frame: os._exit(128 + received))


def on_first_signal(callback: Callable[[], None]) -> None:
    """A second signal ends the process at once."""
    loop = asyncio.get_running_loop()

    def first() -> None:
        for number in _STOP_SIGNALS:
            loop.remove_signal_handler(number)
        exit_on_signal()
        callback()

    for number in _STOP_SIGNALS:
        loop.add_signal_handler(number, first)

"""Streams and events. Work is done by the time that the call returns, so there is never anything to wait for."""

import asyncio
import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from .refusals import Partial

NO_TIME = "An event's elapsed time is nan: kernels ran on the emulator, whose speed says nothing about a GPU's."


class Stream(Partial):
    def __init__(self, number: int) -> None:
        self._number = number

    def __int__(self) -> int:
        return self._number

    def __repr__(self) -> str:
        return f"<emulated CUDA stream {self._number}>"

    def synchronize(self) -> None:
        pass

    @contextmanager
    def auto_synchronize(self) -> Iterator["Stream"]:
        yield self

    def add_callback(self, callback: Callable[["Stream", int, Any], object], arg: Any = None) -> None:
        callback(self, 0, arg)

    def async_done(self) -> "asyncio.Future[Stream]":
        future = asyncio.get_running_loop().create_future()
        future.set_result(self)
        return future


def check_stream(stream: Any) -> None:
    if not isinstance(stream, Stream) and stream not in (0, None):
        raise TypeError(
            f"the stream is {stream!r}: pass cuda.stream() or 0, as in kernel[grid, block, stream, shared_bytes]"
        )


class Event(Partial):
    def __init__(self, timing: bool, say: Callable[[str], None]) -> None:
        self._timing, self._say, self._recorded = timing, say, False

    def record(self, stream: Any = 0) -> None:
        check_stream(stream)
        self._recorded = True

    def wait(self, stream: Any = 0) -> None:
        check_stream(stream)

    def synchronize(self) -> None:
        pass

    def query(self) -> bool:
        return True

    def elapsed_time(self, evtend: "Event") -> float:
        """Not a number, because a script would print any number as a GPU's time."""
        if not (self._timing and evtend._timing and self._recorded and evtend._recorded):
            raise RuntimeError("an elapsed time needs two events with timing=True, on which record() has been called")
        self._say(NO_TIME)
        return math.nan


def event_elapsed_time(evtstart: Event, evtend: Event) -> float:
    return evtstart.elapsed_time(evtend)

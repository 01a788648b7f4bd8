"""A function that can pause anywhere in its calls. It has a thread for its stack, but never runs beside its caller."""

import contextvars
from collections.abc import Callable
from queue import SimpleQueue
from threading import Thread


class Coroutine:
    def __init__(self, function: Callable[[], None]) -> None:
        self.ended = self.paused = False
        self._resumes: SimpleQueue[bool] = SimpleQueue()  # whether to go on
        self._stops: SimpleQueue[BaseException | None] = SimpleQueue()
        context = contextvars.copy_context()  # NumPy keeps its error state there
        self._thread = Thread(target=context.run, args=(self._run, function), daemon=True)

    def _run(self, function: Callable[[], None]) -> None:
        failure = None
        try:
            function()
        except BaseException as error:
            failure = error
        self.ended = True
        self._stops.put(failure)

    def resume(self) -> None:
        """Run it until it pauses or ends, and raise what it raises."""
        if self.paused:
            self._resumes.put(True)
        else:
            self._thread.start()
        self.paused = False
        if (failure := self._stops.get()) is not None:
            raise failure
        self.paused = not self.ended

    def pause(self) -> None:
        """Called by the function itself."""
        self._stops.put(None)
        if not self._resumes.get():
            raise GeneratorExit

    def close(self) -> None:
        """End it where it has paused, or if an interrupt has left it running, where it next does."""
        self._resumes.put(False)
        if self.paused:
            self._thread.join()

"""Progress on standard error: bars on a terminal, and occasional lines in a log."""

import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from functools import cached_property
from typing import TYPE_CHECKING, Any

from patchpool import progress
from patchpool.cli.terminal import is_one_screen, printable, tell, with_flags
from patchpool.files import when_dropped
from patchpool.progress import Advance, Caution, Listener

if TYPE_CHECKING:
    from rich.progress import Progress

    from patchpool.shards import Executor

_SECONDS_BETWEEN_LINES = 10


class Notes(Listener):
    """Writes notes, and no progress. Without `cautions`, it leaves those to a summary."""

    cautions = True

    def note(self, text: str) -> None:
        tell(text)

    def warn(self, text: str) -> None:
        if self.cautions or not isinstance(text, Caution):
            self.note(f"Warning: {text}")


class Lines(Notes):
    """Writes a line now and then about work that takes long."""

    def __init__(self) -> None:
        self._last_line = time.monotonic()

    @contextmanager
    def task(self, label: str, total: float) -> Iterator[Advance]:
        started, done = time.monotonic(), 0.0

        def advance(amount: float) -> None:
            nonlocal done
            done, now = done + amount, time.monotonic()
            if 0 < done < total and now - self._last_line >= _SECONDS_BETWEEN_LINES:
                self._last_line = now
                left = timedelta(seconds=round((now - started) * (total - done) / done))
                tell(f"{label}: {done / total:.0%}, about {left} left")

        yield advance


class Bars(Notes):
    """Draws a bar for each running task. Rich is not imported until there is one."""

    def __init__(self) -> None:
        self._running = 0

    @cached_property
    def _bars(self) -> "Progress":
        from rich import progress
        from rich.console import Console

        bars = progress.Progress(
            progress.TextColumn("{task.description}", markup=False),
            progress.BarColumn(),
            progress.TaskProgressColumn(),
            progress.TimeRemainingColumn(),
            progress.TextColumn("left"),
            console=Console(stderr=True),
            transient=True,
            redirect_stdout=False,
            redirect_stderr=False,
            refresh_per_second=4,
            speed_estimate_period=300,
        )
        when_dropped(self, bars.live.stop)  # Gives the cursor back, however the process ends.
        return bars

    @contextmanager
    def task(self, label: str, total: float) -> Iterator[Advance]:
        bars = self._bars
        bar = bars.add_task(printable(label), total=total)
        bars.advance(bar, 0)  # A first sample, so that one step is enough to estimate the rest.
        self._running += 1
        try:
            bars.start()
            yield lambda amount: bars.advance(bar, amount)
        finally:
            self._running -= 1
            if not self._running:
                bars.stop()
            bars.remove_task(bar)

    def note(self, text: str) -> None:
        if self._running:
            self._bars.console.out(printable(with_flags(text)), highlight=False)
        else:
            tell(text)


def choose_listener(*, bars: bool) -> Notes:
    """Suit the listener to standard error. Without `bars`, a terminal gets only notes."""
    if not sys.stderr.isatty():
        return Lines()
    return Bars() if bars else Notes()


@contextmanager
def session(
    resources: dict[str, Any], *, bars: bool = True, repeats_cautions: bool = False
) -> Iterator["Executor"]:
    """Show progress on standard error, and yield an executor made from `resources`.

    Cautions about figures come at the end. If the result `repeats_cautions` a moment later on the
    same screen, they are not written twice.
    """
    from patchpool.cli.compiling import announcing_compilation
    from patchpool.shards import open_executor

    listener = choose_listener(bars=bars)
    listener.cautions = not (repeats_cautions and is_one_screen())
    with (
        progress.listening(listener),
        announcing_compilation(listener.note),
        open_executor(**resources) as executor,
    ):
        yield executor

"""A fit's progress, on stderr."""

import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from functools import cached_property
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from rich.spinner import Spinner

QUIET_SECONDS = 1.0  # A fit that is over by then prints nothing.
SECONDS_BETWEEN_LINES = 3.0


class _Reporter:
    """On a terminal, Rich redraws one line until `stack` closes. Elsewhere, plain lines follow each other."""

    def __init__(self, label: str, stack: ExitStack) -> None:
        self.label = label
        self.stack = stack
        self.start = time.monotonic()
        self.due = self.start + QUIET_SECONDS

    def report(self, passes: int, loss: float) -> None:
        now = time.monotonic()
        if now < self.due:
            return
        line = f"fitting {self.label}: pass {passes}, loss {loss:.4f}, {now - self.start:.0f} s"
        if sys.stderr.isatty():
            self.spinner.update(text=line)
        else:
            print(line, file=sys.stderr, flush=True)
            self.due = now + SECONDS_BETWEEN_LINES

    @cached_property
    def spinner(self) -> "Spinner":
        """The spinner appears on first use, so that a short fit does not even import Rich."""
        from rich.console import Console
        from rich.live import Live
        from rich.spinner import Spinner

        spinner = Spinner("dots")
        # What the user prints to stdout must stay there, as it may be going to a file.
        self.stack.enter_context(
            Live(spinner, console=Console(stderr=True), transient=True, redirect_stdout=False)
        )
        return spinner


_current: ContextVar[_Reporter | None] = ContextVar("reporter", default=None)


def report_progress(passes: int, loss: float) -> None:
    """For models to call as they fit. It shows only inside `showing_progress`."""
    if reporter := _current.get():
        reporter.report(passes, loss)


def report_line(line: str) -> None:
    if _current.get():
        print(line, file=sys.stderr, flush=True)


@contextmanager
def showing_progress(label: str, enabled: bool) -> Iterator[None]:
    with ExitStack() as stack:
        token = _current.set(_Reporter(label, stack) if enabled else None)
        stack.callback(_current.reset, token)
        yield

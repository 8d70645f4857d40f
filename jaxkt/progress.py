"""A fit's progress, on stderr."""

import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

QUIET_SECONDS = 1.0  # a fit that is over by then prints nothing
SECONDS_BETWEEN_LINES = 3.0


class _Reporter:
    def __init__(self, label: str) -> None:
        self.label, self.start, self.in_place = label, time.monotonic(), sys.stderr.isatty()
        self.due, self.drawn = self.start + QUIET_SECONDS, False

    def __call__(self, passes: int, loss: float) -> None:
        now = time.monotonic()
        if now < self.due:
            return
        line = f"fitting {self.label}: pass {passes}, loss {loss:.4f}, {now - self.start:.0f} s"
        self.due, self.drawn = now + (0.1 if self.in_place else SECONDS_BETWEEN_LINES), True
        print(
            f"\r{line}\033[K" if self.in_place else line,
            end="" if self.in_place else "\n",
            file=sys.stderr,
            flush=True,
        )


_current: ContextVar[_Reporter | None] = ContextVar("reporter", default=None)


def report_progress(passes: int, loss: float) -> None:
    """For models to call as they fit. It shows only inside `showing_progress`."""
    if reporter := _current.get():
        reporter(passes, loss)


def report_line(line: str) -> None:
    if _current.get():
        print(line, file=sys.stderr, flush=True)


@contextmanager
def showing_progress(label: str, enabled: bool) -> Iterator[None]:
    reporter = _Reporter(label) if enabled else None
    token = _current.set(reporter)
    try:
        yield
    finally:
        _current.reset(token)
        if reporter and reporter.drawn and reporter.in_place:
            print("\r\033[K", end="", file=sys.stderr, flush=True)

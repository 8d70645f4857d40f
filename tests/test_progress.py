import io
import sys

import pytest

from jaxkt import progress


class Terminal(io.StringIO):
    def isatty(self):
        return True


@pytest.fixture
def clock(monkeypatch):
    """A list that holds the time, for the test to set."""
    now = [0.0]
    monkeypatch.setattr(progress.time, "monotonic", lambda: now[0])
    return now


def test_a_log_gets_a_plain_line_every_few_seconds_after_the_first(clock, capsys):
    with progress.showing_progress("bkt", True):
        for passes, second in enumerate([0.9, 1.1, 4.0, 4.2]):
            clock[0] = second
            progress.report_progress(passes, 0.5)
    clock[0] = 100
    progress.report_progress(9, 0.5)
    assert capsys.readouterr() == (
        "",
        "fitting bkt: pass 1, loss 0.5000, 1 s\nfitting bkt: pass 3, loss 0.5000, 4 s\n",
    )


@pytest.mark.parametrize(("seconds", "shown"), [(0.9, False), (2.0, True)])
def test_a_terminal_gets_one_line_that_is_erased_even_by_a_failure(
    clock, monkeypatch, capsys, seconds, shown
):
    terminal = Terminal()
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr(sys, "stderr", terminal)
    with pytest.raises(ZeroDivisionError), progress.showing_progress("bkt", True):
        clock[0] = seconds
        progress.report_progress(7, 0.25)
        print("the user's own")
        raise ZeroDivisionError
    drawn = terminal.getvalue()
    assert ("fitting bkt: pass 7, loss 0.2500" in drawn) == shown
    assert drawn.endswith("\x1b[2K") if shown else not drawn
    assert sys.stderr is terminal
    assert capsys.readouterr().out == "the user's own\n"

from datetime import UTC, datetime

import polars as pl
import pytest

from jaxkt import InputError, read

MOMENTS = [datetime(2024, 3, 2, 14, 5, tzinfo=UTC), datetime(2024, 3, 15, 0, 30, tzinfo=UTC)]


def items(data):
    return "".join(data.bank.items.ids[data.item])


def timed(read_text, *cells, name="timestamp", **options):
    rows = (f'a,{item},1,"{cell}"' for item, cell in zip("pqrstu", cells, strict=False))
    return read_text(f"user,item,correct,{name}", *rows, **options)


def test_tied_times_keep_file_order_unless_an_order_is_given(read_text):
    lines = ["user,item,correct,time,n", "a,z,1,14:06,0", "a,7,1,14:05,3", "a,2,0,14:05,2", "a,9,1,14:05,1"]
    data = read_text(*lines)
    assert items(data) == "729z"
    assert data.step.tolist() == [0, 1, 2, 3]
    assert data.report.flagged["answers tied in time with the one before"] == 2
    assert items(read_text(*lines, order="n")) == "927z"


@pytest.mark.parametrize(
    "spelling",
    [
        "%Y-%m-%d %H:%M:%S",
        "%Y-%m-%dT%H:%M:%S.%fZ",
        "%Y-%m-%dT%H:%M%z",
        "%Y/%m/%d %H:%M",
        "%d/%m/%Y %H:%M",
        "%m/%d/%y %I:%M %p",
        "%d.%m.%Y %H:%M:%S",
        "%d %b %Y %H:%M",
        "%B %d, %Y, %H:%M",
        "%Y-%m-%d %H:%M:%S UTC",
    ],
)
def test_date_spellings(read_text, spelling):
    data = timed(read_text, *(moment.strftime(spelling) for moment in MOMENTS[::-1]))
    assert items(data) == "qp"
    assert data.time.tolist() == [moment.timestamp() for moment in MOMENTS]


@pytest.mark.parametrize(
    "spell",
    [lambda s: s, lambda s: s * 1000, lambda s: s * 10**6, lambda s: f"{s:,}", lambda s: s / 86_400 + 25_569],
)
def test_numeric_times(read_text, spell):
    seconds = [int(moment.timestamp()) for moment in MOMENTS]
    assert timed(read_text, *map(spell, seconds)).time.tolist() == seconds


def test_zones_mixed_spellings_and_split_columns(read_text):
    data = timed(read_text, "1970-01-02T01:00:00+01:00", "1970-01-02 00:00:01.5", "1970-01-03")
    assert data.time.tolist() == [86_400, 86_401.5, 172_800]
    assert read_text(
        "user,item,correct,date,time", "a,p,1,1970-01-02,00:02", "a,q,1,1970-01-02,00:01"
    ).time.tolist() == [86_460, 86_520]
    assert timed(read_text, 19700103, 19700102, name="date").time.tolist() == [86_400, 172_800]
    assert timed(read_text, 1, 2, time_unit="d").time.tolist() == [86_400, 172_800]
    typed = pl.DataFrame({"student": 1, "item": 1, "correct": 1, "time": MOMENTS})
    assert read(typed).time.tolist() == [moment.timestamp() for moment in MOMENTS]


def test_ambiguous_dates_need_a_format(read_text):
    with pytest.raises(InputError, match=r"row 2.*day or the month first.*--time-format"):
        timed(read_text, "01/02/2024", "02/01/2024")
    assert items(timed(read_text, "01/02/2024", "02/01/2024", time_format="%d/%m/%Y")) == "qp"


@pytest.mark.parametrize(
    "cells", [("2024-01-01", "soon"), ("100", "2024-01-01"), ("13/01/2024", "01/13/2024"), ("1", "inf")]
)
def test_unreadable_times_are_refused(read_text, cells):
    with pytest.raises(InputError, match=r"row \d, column 'timestamp'"):
        timed(read_text, *cells)


def test_blank_and_constant_times(read_text):
    data = timed(read_text, "", 30, "NA", 10)
    assert (items(data), data.time.tolist()) == ("spqr", [10, 30, 30, 30])
    assert timed(read_text, 0, 0).time is None


def test_steps(read_text):
    def stepped(*cells, **options):
        data = timed(read_text, *cells, name="quiz", step="quiz", **options)
        return items(data), data.step.tolist()

    assert stepped(10, 9, 10) == ("qpr", [0, 1, 1])
    assert stepped("pre", "pre", "post") == ("pqr", [0, 0, 1])
    assert stepped(1, "", "", 2, 2) == ("pqrst", [0, 1, 2, 3, 3])
    within = read_text("user,item,correct,step,position", "a,s,1,2,2", "a,p,1,1,1", "a,r,1,2,1", "a,q,1,1,2")
    assert (items(within), within.step.tolist()) == ("pqrs", [0, 0, 1, 1])


def test_columns_that_only_look_like_an_order_are_refused(read_text):
    with pytest.raises(InputError, match=r"starts again.*--ignore"):
        timed(read_text, 1, 2, 1, 2, name="position")
    assert items(timed(read_text, 1, 2, 1, 2, name="position", ignore="position")) == "pqrs"
    with pytest.raises(InputError, match="thousands points"):
        timed(read_text, 999, "1.000", "1.001", name="order")
    with pytest.raises(InputError, match="--duration"):
        read_text("user,item,correct,time", *(f"a,q,1,{n * 7 % 11}.5" for n in range(40)))


def test_weekdays_short_zones_and_short_years(read_text):
    data = timed(read_text, "Saturday, 2 March 2024, 2:05 PM", "2024/03/15 1:30:00 AM GMT+1")
    assert data.time.tolist() == [moment.timestamp() for moment in MOMENTS]
    with pytest.raises(InputError, match=r"year first or last.*--time-format"):
        timed(read_text, "24-03-14", "24-02-15")
    assert items(timed(read_text, "24-03-14", "24-02-15", time_format="%y-%m-%d")) == "qp"

"""No guess changes who answered, in what order or how often, against other evidence in the file."""

import warnings
from datetime import datetime, timedelta

import numpy as np
import polars as pl
import pytest
import xlsxwriter
from hypothesis import given
from hypothesis import strategies as st

from jaxkt import DataWarning, InputError, read
from tests.data.helpers import answers, write_workbook
from tests.helpers import CASES

pytestmark = pytest.mark.filterwarnings("ignore::jaxkt.DataWarning")
LEARNER = {"correct": "review_rating", "item": "card_id", "time": "review_time", "threshold": 2}


def log(seed=0, students=6, length=12):
    """In order, with times to the second."""
    rng, count = np.random.default_rng(seed), students * length
    item = np.concatenate([rng.permutation(length) for _ in range(students)])
    return pl.DataFrame(
        {
            "student": np.repeat([f"s{number}" for number in range(students)], length),
            "item": [f"q{number}" for number in item],
            "skill": [f"k{number % 3}" for number in item],
            "correct": rng.integers(2, size=count),
            "timestamp": [datetime(2024, 3, 1, 9) + timedelta(seconds=7919 * row) for row in range(count)],
        }
    )


def histories(data):
    return answers(data, "student", "item", "correct")


@pytest.mark.parametrize(
    ("name", "count", "students", "items"),
    [
        ("rows_twice.csv", 2, 1, 2),
        ("dates_no_items.csv", 48, 12, 2),
        ("datashop_transactions.txt", 6, 2, 3),
        ("max_points_row.csv", 9, 3, 3),
    ],
)
def test_counts(name, count, students, items):
    data = read(CASES / name)
    assert (len(data), data.n_students, len(data.bank.items)) == (count, students, items)


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("time_is_duration.csv", "column 'time'.*seconds that answers took"),
        ("mixed_units.csv", "row 3.*one unit"),
        ("quiz_numbers.csv", "start again for each 'quiz'"),
        ("stray_quote.csv", "row 2.*quot"),
        ("long_ids.xlsx", "as text"),
        ("far_cell.xlsx", "XFD1048576"),
    ],
)
def test_what_cannot_be_known_is_refused_by_name(name, cause):
    with pytest.raises(InputError, match=cause):
        read(CASES / name)


def test_without_ids_student_n_is_row_n():
    rows = (CASES / "absent_rows.csv").read_text().splitlines()[1:]
    scores = {f"absent_rows:{number}": row.count("1") for number, row in enumerate(rows, 1) if row.strip(",")}
    found = read(CASES / "absent_rows.csv").to_polars().group_by("student").agg(pl.col("correct").sum())
    assert dict(found.rows()) == scores and "absent_rows:4" not in scores


def test_transactions_give_first_attempts_at_steps():
    assert read(CASES / "datashop_transactions.txt").correct.sum() == 3


def test_one_learner_needs_no_column_of_students():
    data = read(CASES / "one_learner.csv", **LEARNER)
    assert (data.n_students, len(data), data.correct.sum()) == (1, 60, 47)


def test_a_column_that_may_hold_students_is_not_passed_over():
    with pytest.raises(InputError, match="'who'"):
        read(log().rename({"student": "who"}), correct="correct")


def test_copies_are_counted_and_said():
    with pytest.warns(DataWarning, match=r"2 of 4 rows merged \(a copy"):
        read(CASES / "rows_twice.csv")


@given(st.integers(0, 99), st.floats(0.05, 1), st.booleans())
def test_overlapping_exports_give_each_answer_once(seed, share, shuffle):
    table = log(seed)
    both = pl.concat([table, table.sample(fraction=share, seed=seed)])
    assert histories(read(both.sample(fraction=1, shuffle=shuffle, seed=seed))) == histories(read(table))


@pytest.mark.parametrize("columns", [["timestamp"], []])
def test_a_file_that_is_written_twice_counts_once(columns):
    table = log().select("student", "item", "correct", *columns)
    assert histories(read(pl.concat([table, table]))) == histories(read(table))


def test_rows_that_another_column_keeps_apart_are_not_merged_unasked():
    both = pl.concat([log().with_columns(quiz=pl.lit(name)) for name in ("pre", "post")])
    with pytest.raises(InputError, match="'quiz'"):
        read(both)
    assert len(read(both, ignore=["quiz"])) == len(log()) == len(read(both, merge=False)) / 2


def test_retries_on_one_date_are_kept(read_text):
    rows = ["a,q1,0,2024-03-14", "a,q1,0,2024-03-14", "a,q1,1,2024-03-14"]
    assert read_text("student,item,correct,date", *rows).correct.tolist() == [0, 0, 1]


def test_a_datashop_export_under_two_samples_counts_once(real_data, tmp_path):
    export = real_data / "formats/datashop_student_step/ds96_student_step_export.txt"
    table = pl.read_csv(export, separator="\t", infer_schema=False, quote_char=None)
    both = pl.concat([table, table.with_columns(Sample=pl.lit("Again"))]).drop("Row").with_row_index("Row", 1)
    both.write_csv(tmp_path / "twice.txt", separator="\t", quote_style="never")
    assert histories(read(tmp_path / "twice.txt")) == histories(once := read(export)) and len(once) == 951


def test_dates_under_an_unknown_name_put_the_answers_in_order():
    assert read(CASES / "newest_first.csv").correct.tolist() == [0] * 6 + [1] * 6


@pytest.mark.parametrize("name", ["Submitted", "Handed in", "Abgabe"])
@pytest.mark.parametrize("spelling", ["%Y-%m-%d %H:%M:%S", "%d %b %Y %H:%M", "%Y-%m-%dT%H:%M:%SZ"])
def test_newest_first_reads_as_oldest_first(name, spelling):
    table = log().with_columns(pl.col("timestamp").dt.strftime(spelling)).rename({"timestamp": name})
    assert histories(read(table.reverse())) == histories(read(log()))


def test_unused_dates_in_no_order_are_refused_and_due_dates_are_not():
    shuffled = log().sample(fraction=1, shuffle=True, seed=0)
    with pytest.raises(InputError, match=r"'Handed in'.*against the order"):
        read(shuffled.rename({"timestamp": "Handed in"}))
    assert read(shuffled.rename({"timestamp": "due date"})).time is None


def test_a_counter_that_only_falls_is_refused():
    table = log().drop("timestamp").with_row_index("response no").reverse()
    with pytest.raises(InputError, match=r"'response no'.*newest answer came first"):
        read(table)
    assert histories(read(table, order="response no")) == histories(read(log()))


def test_a_date_and_a_clock_are_one_time():
    assert answers(read(CASES / "day_and_clock.csv"), "item") == [("q1",), ("q2",), ("q3",)]
    moment = pl.col("timestamp")
    parts = log().with_columns(Date=moment.dt.strftime("%Y-%m-%d"), Time=moment.dt.strftime("%H:%M:%S"))
    np.testing.assert_array_equal(read(parts.drop("timestamp").reverse()).time, read(log()).time)


@pytest.mark.parametrize("scale", [1.37, 1000])
def test_durations_called_time_never_order_a_history(scale):
    taken = np.random.default_rng(0).integers(3, 90, size=len(log())) * scale
    table = log().drop("timestamp").with_columns(time=taken)
    with pytest.raises(InputError, match="duration"):
        read(table)
    assert histories(read(table, duration="time")) == histories(read(log()))


@pytest.mark.parametrize(("usual", "odd"), [(1, 1000), (1000, 1), (10**6, 1000)])
def test_one_time_in_another_unit_is_refused_at_its_row(save, usual, odd):
    units = np.where(np.arange(len(log())) == 17, odd, usual)
    table = log().with_columns(pl.col("timestamp").dt.epoch("s") * units)
    with pytest.raises(InputError, match="row 19"):
        read(save(table.write_csv()))


def test_numbers_that_restart_in_each_quiz_can_be_kept_apart():
    data = read(CASES / "quiz_numbers.csv", item_within="quiz")
    assert (len(data), len(data.bank.items)) == (450, 15)


def test_seat_numbers_that_restart_in_each_class_are_not_one_student():
    table = pl.concat([log(seed).with_columns(pl.lit(name).alias("class")) for seed, name in enumerate("AB")])
    table = table.drop("timestamp").with_columns(pl.col("student").str.slice(1))
    with pytest.raises(InputError, match="start again for each 'class'"):
        read(table)
    assert read(table, student_within="class").n_students == 12


@pytest.mark.parametrize("label", ["Points Possible", "Total", "Class average", "Answer key"])
def test_a_summary_row_is_no_student_and_is_mentioned(read_text, label):
    with pytest.warns(DataWarning, match="dropped"):
        data = read_text("name,Q1,Q2,Q3", "s1,1,0,1", "s2,0,0,1", f"{label},1,1,1")
    assert data.students.take(data.present).texts == ["s1", "s2"]


def test_long_ids_stay_apart_as_text_and_are_refused_as_floats(tmp_path):
    ids = ["9007199254740993001", "9007199254740993002"]
    rows = [["student", "item", "correct"], *([name, "q", 1] for name in ids)]
    assert read(write_workbook(tmp_path / "text.xlsx", log=rows)).n_students == 2
    with pytest.raises(InputError, match="student"):
        read(pl.DataFrame({"student": list(map(float, ids)), "item": ["q", "r"], "correct": [1, 0]}))


def test_a_clean_log_raises_no_doubt():
    with warnings.catch_warnings(action="error"):
        assert not read(log()).report.warnings()


def test_a_closing_total_is_no_answer(save):
    learner = save((CASES / "one_learner.csv").read_text() + "Total,,170,,\n")
    assert len(read(learner, **LEARNER)) == 60
    assert read(save("student,item,correct\na,sum,0\nb,sum,1\nTotal,2,1\n")).n_students == 2


def test_spreadsheet_dates_that_run_backwards_are_refused_under_any_name():
    serials = log().with_columns(Submitted=pl.col("timestamp").dt.epoch("s") / 86_400 + 25_569)
    with pytest.raises(InputError, match=r"'Submitted'.*newest answer came first"):
        read(serials.drop("timestamp").reverse())


def test_two_stray_cells_that_span_a_huge_sheet_are_refused(tmp_path):
    with xlsxwriter.Workbook(path := tmp_path / "far.xlsx") as workbook:
        sheet = workbook.add_worksheet()
        sheet.write_row(0, 0, ["student", "item", "correct"])
        sheet.write("WAA2", "x")
        sheet.write("B900000", "x")
    with pytest.raises(InputError, match="B900000 and WAA2"):
        read(path)


def quizzes(**columns):
    """Each student's twelve answers, as three sittings of four."""
    place = pl.int_range(pl.len()).over("student")
    return log().drop("timestamp").with_columns(**{name: make(place) for name, make in columns.items()})


@pytest.mark.parametrize("more", [{}, {"date": lambda _: pl.lit("2024-03-14")}, {"item": lambda at: at % 4}])
def test_a_position_that_restarts_does_not_interleave_sittings(more):
    with pytest.raises(InputError, match=r"'position'.*starts again"):
        read(quizzes(position=lambda at: at % 4 + 1, **more).drop("skill"))


@pytest.mark.parametrize(
    ("times", "cause"),
    [(["0:42", "0:29", "0:32", "1:10"], "durations"), (["11:40", "12:50", "1:05", "1:30"], "one o'clock")],
)
def test_times_beside_a_date_are_checked_too(read_text, times, cause):
    rows = [f"a,q{place},1,2024-03-14,{time}" for place, time in enumerate(times)]
    with pytest.raises(InputError, match=cause):
        read_text("student,item,correct,date,time", *rows)


@pytest.mark.parametrize("name", ["id", "response_id", "log_id"])
def test_an_id_for_each_answer_shows_copies_without_times(name):
    table = log().drop("timestamp").with_row_index(name)
    assert histories(read(pl.concat([table, table[25:]]))) == histories(read(log()))


@pytest.mark.parametrize("name", ["lab", "topic"])
def test_question_numbers_that_restart_are_noticed_under_any_heading(name):
    table = quizzes(question_number=lambda at: at % 4 + 1, **{name: lambda at: at // 4}).drop("item", "skill")
    with pytest.raises(InputError, match=f"start again for each '{name}'"):
        read(table)


def test_the_same_questions_before_and_after_are_the_same_items():
    table = quizzes(
        question=lambda at: at % 6, test=lambda at: (at // 6).replace_strict({0: "pre", 1: "post"})
    )
    data = read(table.drop("item", "skill"))
    assert len(data.bank.items) == 6 and not data.report.warnings()


def test_one_name_with_two_addresses_is_refused(read_text):
    rows = ["Ann,a@x.example,q1,1", "Ann,a@x.example,q2,1", "Ann,b@x.example,q1,0", "Ann,b@x.example,q2,0"]
    with pytest.raises(InputError, match="two students may share it"):
        read_text("student,email,item,correct", *rows)


@pytest.mark.parametrize("falling", [lambda at: 20240328 - at, lambda at: pl.format("Week {}", 12 - at)])
def test_periods_that_only_fall_are_refused(falling):
    with pytest.raises(InputError, match="newest answer came first"):
        read(quizzes(Week=falling))


def test_dates_of_something_else_leave_the_order_alone():
    shuffled = pl.col("timestamp").shuffle(seed=0)
    assert histories(read(log().with_columns(updated_at=shuffled))) == histories(read(log()))
    made = log().with_columns(question_created=pl.col("timestamp").reverse()).drop("timestamp")
    assert histories(read(made)) == histories(read(log()))

"""One log of coin flips on multi-skill items, written in every format."""

from itertools import groupby

import numpy as np
import pytest
from scipy import sparse

import jaxkt
from jaxkt import InputError, read
from jaxkt.data.report import DataWarning
from tests.data.helpers import answers, as_text, write_workbook

STUDENTS, ITEMS = 80, 12
SKILLS = [sorted({item % 4, 4 + item % 3, item % 7}) for item in range(ITEMS)]
_random = np.random.default_rng(0)
LOG = [(s, q, int(_random.integers(2))) for s in range(STUDENTS) for q in _random.permutation(ITEMS).tolist()]
ANSWERS = [(n, s, q, right) for n, (s, q, right) in enumerate(LOG)]
UNFOLDED = [(n, s, q, k, right) for n, s, q, right in ANSWERS for k in SKILLS[q]]


def joined(values, between=","):
    return between.join(map(str, values))


def by_student(rows):
    return [(student, list(zip(*own, strict=True))) for student, own in groupby(rows, lambda row: row[1])]


def table(header, rows, **dialect):
    return as_text([header.split(","), *rows], **dialect)


def long(save):
    return save(table("student,item,skill,correct", (row[1:] for row in UNFOLDED)))


def workbook(save):
    return write_workbook(
        save("", "a.xlsx"), log=[["student", "item", "skill", "correct"], *(r[1:] for r in UNFOLDED)]
    )


def assistments(save):
    rows = [(n, 1, s, q, right, k, f"é{k}") for n, s, q, k, right in sorted(UNFOLDED, key=lambda row: row[3])]
    return save(
        table("order_id,assignment_id,user_id,problem_id,correct,skill_id,skill_name", rows).encode("latin-1")
    )


def pybkt(save):
    return save(
        table("order_id,user_id,skill_name,correct", [(n, s, k, right) for n, s, _, k, right in UNFOLDED])
    )


def student_steps(save, outcome="Correct First Attempt", words=(0, 1)):
    rows = [(n, s, "P", q, words[right], joined(SKILLS[q], "~~")) for n, s, q, right in ANSWERS]
    return save(
        table(f"Row,Anon Student Id,Problem Name,Step Name,{outcome},KC(Default)", rows, delimiter="\t")
    )


def datashop(save):
    return student_steps(save, "First Attempt", ("hint", "correct"))


def eedi(save):
    save(
        table("QuestionId,SubjectId", [(q, [99, *SKILLS[q]]) for q in range(ITEMS)]),
        "question_metadata_task_3_4.csv",
    )
    save(table("SubjectId,Name,ParentId", [(k, f"é{k}", 99) for k in range(7)]), "subject_metadata.csv")
    times = [(float(n), f"2020-01-01 10:{n // 60:02}:{n % 60:02}.000") for n in range(len(LOG))]
    save(table("AnswerId,DateAnswered", times), "answer_metadata_task_3_4.csv")
    return save(table("AnswerId,UserId,QuestionId,IsCorrect", ANSWERS[::-1]), "train_task_3_4.csv")


def gervet(save):
    matrix = np.array([[k in skills for k in range(7)] for skills in SKILLS], float)
    sparse.save_npz(save("", "q_mat.npz"), sparse.csr_matrix(matrix))
    names = np.unique(matrix, axis=0, return_inverse=True)[1]
    return save(
        table("user_id,item_id,timestamp,correct,skill_id", [(s, q, 0, r, names[q]) for s, q, r in LOG])
    )


def educdm(save):
    save(table("item_id,knowledge_code", enumerate(SKILLS)), "item.csv")
    return save(table("user_id,item_id,score", LOG))


def irw(save):
    save(table("item,skill", [(q, k) for q in range(ITEMS) for k in SKILLS[q]]), "q_matrix.csv")
    return save(table("id,item,resp", LOG))


def wide(save):
    save(as_text([[int(k in skills) for k in range(7)] for skills in SKILLS]), "q.txt")
    rows = [
        [s, *(right for _, right in sorted(zip(qs, rights, strict=True)))]
        for s, (_, _, qs, rights) in by_student(ANSWERS)
    ]
    return save(table("id," + joined(range(ITEMS)), rows))


def three_line(save):
    save(table("qid,skillid", [(q, k) for q in range(ITEMS) for k in SKILLS[q]]), "qid_sid_sname")
    return save(as_text(line for s, own in by_student(ANSWERS) for line in ([0, s], *own[2:])))


def four_line(save):
    return save(as_text(line for s, own in by_student(UNFOLDED) for line in ([0, s], *own[2:])))


def pykt_text(save):
    blocks = [
        ([s, len(qs)], qs, [joined(SKILLS[q], "_") for q in qs], rights, [1000 * n for n in ns], ["NA"])
        for s, (ns, _, qs, rights) in by_student(ANSWERS)
    ]
    return save(as_text(line for block in blocks for line in block))


def pykt(save):
    """Windows of 7 entries, which cut through answers."""
    rows = []
    for s, (ns, _, *lists) in by_student(UNFOLDED):
        lists += [[1] * len(ns), [int(n == before) for n, before in zip(ns, (None, *ns), strict=False)]]
        rows += [
            [0, s, *(joined([*cells[at:], *[-1] * 7][:7]) for cells in lists)] for at in range(0, len(ns), 7)
        ]
    return save(table("fold,uid,questions,concepts,responses,selectmasks,is_repeat", rows))


def ednet(save):
    save(
        table("question_id,correct_answer,tags", [(q, "a", joined(SKILLS[q], ";")) for q in range(ITEMS)]),
        "contents/questions.csv",
    )
    for s, (ns, _, qs, rights) in by_student(ANSWERS):
        rows = [(1000 * n, n, q, "ba"[right], 500) for n, q, right in zip(ns, qs, rights, strict=True)]
        path = save(table("timestamp,solving_id,question_id,user_answer,elapsed_time", rows), f"KT1/{s}.csv")
    return path.parent


WRITERS = [long, workbook, assistments, pybkt, student_steps, datashop, eedi, gervet, educdm, irw]
WRITERS += [wide, three_line, four_line, pykt_text, pykt, ednet]


@pytest.mark.parametrize("write", WRITERS)
def test_every_format_gives_the_same_answers_and_no_leak(save, write):
    data = read(write(save))
    log, first = (sorted(LOG), 1) if write is wide else (LOG, 0)
    expected = [(str(s), joined([k + first for k in SKILLS[q]], "~~"), right) for s, q, right in log]
    assert answers(data, "student", "skill", "correct") == expected
    assert data.report.rows == len(data) + data.report.merged.total()
    assert data.step.any() == (write not in (wide, irw, educdm))
    assert held_out_auc(data) == pytest.approx(0.5, abs=0.07)


def test_the_coin_flips_would_show_a_leak(save):
    assert held_out_auc(read(long(save), merge=False)) > 0.6


def held_out_auc(data):
    train, test = data.split(0.5)
    return jaxkt.evaluate(jaxkt.fit("elo", train, progress=False), test)["auc"]


@pytest.mark.parametrize("encoding", ["latin-1", "utf-8", "utf-8-sig"])
@pytest.mark.parametrize("line_end", ["\n", "\r"])
def test_assistments_needs_no_encoding(save, encoding, line_end):
    text = assistments(save).read_text("latin-1").replace("\n", line_end)
    assert read(save(text.encode(encoding))).bank.skill_text["3"] == "é3"


def test_gervet_files_share_one_bank(save):
    whole = read(path := gervet(save))
    one = read(save("\n".join(path.read_text().splitlines()[:2]), "test.csv"))
    assert one.bank.items.texts == whole.bank.items.texts
    assert one.bank.combinations.ids[one.combination[0]] == joined(SKILLS[LOG[0][1]], "~~")
    assert one.bank.combinations.texts == whole.bank.combinations.texts
    np.testing.assert_array_equal(one.bank.item_combination, whole.bank.item_combination)


def test_choosing_a_skill_model(read_text):
    lines = ["Anon Student Id\tFirst Attempt\tKC (Fine)\tKC (Default)", "a\tcorrect\tx\ty"]
    assert answers(read_text(*lines), "skill") == [("y",)]
    assert answers(read_text(*lines, skill="Fine"), "skill") == [("x",)]


def test_three_lines_hold_skills_unless_told_otherwise(read_text):
    lines = ["3", "5,5,6,", "0,1,1,", "1", "6", "0"]
    assert answers(read_text(*lines))[2:] == [("answers:1", "6", 1), ("answers:2", "6", 0)]
    assert not read_text(*lines).bank.has_items
    assert read_text(*lines, format="three-line-items").n_items == 2


def test_headings_are_ids_or_lengths(read_text):
    assert answers(read_text("ada", "5,6,7", "1,0,1", "bo", "5,6", "1,1"), "student")[0] == ("bo",)
    with pytest.warns(DataWarning, match="Row 1 does not give the length"):
        read_text("4", "5,6,7", "1,0,1", *["2", "5,6", "1,1"] * 2)
    assert read_text("3", "5,6,7", "1,2,1", "2", "5,6", "1,2", threshold=2).correct.tolist() == [
        0,
        1,
        0,
        0,
        1,
    ]


SAVINGS = {
    "semicolons": lambda rows: "sep=;\n" + as_text(rows, delimiter=";"),
    "tabs": lambda rows: as_text(rows, delimiter="\t"),
    "spaces": lambda rows: as_text(rows, delimiter=" "),
    "spaces after commas": lambda rows: as_text(rows).replace(",", ", "),
    "quoted": lambda rows: as_text(rows, quoting=1),
    "title and empty rows": lambda rows: as_text([["Class 7"], [], *rows[:2], [], *rows[2:]]),
    "padded by a spreadsheet": lambda rows: as_text([*row, *[""] * (20 - len(row))] for row in rows),
    "capitals": lambda rows: as_text(
        [[cell.upper() if len(cell) == 1 else cell for cell in r] for r in rows]
    ),
}


@pytest.mark.parametrize("write", [three_line, four_line, ednet])
@pytest.mark.parametrize("saving", SAVINGS)
def test_sequences_and_folders_saved_again(save, write, saving):
    path = write(save)
    expected = read(path).to_polars().drop("answer", strict=False)
    file = path / "3.csv" if path.is_dir() else path
    file.write_text(SAVINGS[saving]([line.split(",") for line in file.read_text().splitlines()]))
    assert read(path).to_polars().drop("answer", strict=False).equals(expected)


def test_ednet_names_the_file_of_a_fault(save):
    folder = ednet(save)
    header = "timestamp,solving_id,question_id,user_answer,elapsed_time\n"
    save(header + "1,1,new,a,5\n", "KT1/3.csv")
    with pytest.warns(DataWarning, match="lacks 1 of the questions, such as 'new'"):
        read(folder)
    save(header + "1,1,1,a,5\n\nsoon,2,2,a,5\n", "KT1/3.csv")
    with pytest.raises(InputError, match=r"/3\.csv, row 4, column 'time'"):
        read(folder)
    save("question_id,correct_answer,tags\n1,a,5\n1,b,5\n", "contents/questions.csv")
    with pytest.raises(InputError, match="different rows for the question '1'"):
        read(folder)


def test_overlapping_windows_count_each_answer_once(read_text):
    data = read_text(
        "fold,uid,concepts,responses,selectmasks", '-1,a,"1,2","1,0","1,1"', '-1,a,"2,3","0,1","-1,1"'
    )
    assert answers(data, "skill", "split") == [("1", "test"), ("2", "test"), ("3", "test")]
    assert data.report.merged.total() == 1


def test_broken_sequences_and_folders_are_refused(read_text, save):
    with pytest.raises(InputError, match=r"row 4: .* 3 outcomes but 2 entries"):
        read_text("3", "5,5,6", "0,1,1", "3", "5,5", "0,1,1")
    with pytest.raises(InputError, match=r"row 1: .* 3 outcomes but 2 entries"):
        read_text("3", "5,5", "0,1,1", *["3", "5,5,6", "0,1,1"] * 2)
    with pytest.raises(InputError, match="missing line"):
        read_text("5,5,6", "0,1,1", *["3", "5,5,6", "0,1,1"] * 3, threshold=1)
    with pytest.raises(InputError, match="cut short"):
        read_text("3", "5,5,6", "0,1,1", "3", "5,5,6")
    header = "timestamp,solving_id,question_id,user_answer,elapsed_time\n"
    with pytest.raises(InputError, match=r"questions\.csv"):
        read(save(header + "1,1,q1,a,5\n", "a/b/KT1/u1.csv").parent)
    with pytest.raises(InputError, match=r"u2\.csv, row 2"):
        read(save(header + "1,1,q1\n", "a/b/KT1/u2.csv").parent)

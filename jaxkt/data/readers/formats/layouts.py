"""Long tables that their header gives away, and what is assumed of each."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from jaxkt.data.readers import names
from jaxkt.data.readers.options import ReadOptions, option
from jaxkt.data.readers.sources.table import Table, listing, name_key
from jaxkt.data.report import ReadReport
from jaxkt.errors import InputError

# These roles have no usual column names.
WITHIN = ("student_within", "item_within")
ATTEMPT_NUMBER = "attempt_number"


@dataclass(frozen=True)
class ColumnLayout:
    """The columns of a known kind of export with one row an answer.

    Attributes:
        signature: the columns by which the layout is known.
        roles: for each role, the columns that may have it, the first preferred.
        item_parts: columns that name the item together.
        defaults: options that hold unless the user sets them.
        exact: the header has no other columns than the signature.
        encodings: those in which it is published, if there are several.
        evidence: the columns without a role that may tell two rows apart. None if any may.
        attempt_number: a column that counts the tries at a question, of which only the first is an answer.
    """

    name: str
    signature: Sequence[str] = ()
    roles: Mapping[str, Sequence[str]] = field(default_factory=lambda: names.ALIASES)
    item_parts: Sequence[str] = ()
    defaults: Mapping[str, object] = field(default_factory=dict)
    exact: bool = False
    one_step: bool = False
    month_first: bool = False
    duration_unit: float = 1.0
    encodings: Sequence[str] = ()
    evidence: Sequence[str] | None = None
    attempt_number: str | None = None

    def fits(self, header: Sequence[str]) -> bool:
        found = names.keys(header) - {"", "index"}
        needed = names.keys(self.signature)
        return found == needed if self.exact else needed <= found


def _roles(**columns: str | Sequence[str]) -> dict[str, Sequence[str]]:
    return {role: [column] if isinstance(column, str) else column for role, column in columns.items()}


def _datashop(name: str, outcome: str) -> ColumnLayout:
    roles = _roles(
        student="Anon Student Id",
        correct=outcome,
        time=["First Transaction Time", "Step Start Time", "Time"],
        order="Row",
        duration=["Step Duration (sec)", "Duration (sec)"],
    )
    return ColumnLayout(
        name,
        ["Anon Student Id", outcome],
        roles,
        ["Problem Name", "Step Name"],
        month_first=True,
        evidence=["Problem Hierarchy", "Problem View"],
    )


LONG = ColumnLayout("long")
ASSISTMENTS = ColumnLayout(
    "assistments",
    ["order_id", "assignment_id", "user_id", "problem_id", "correct"],
    _roles(
        student="user_id",
        item="problem_id",
        skill=["skill_id", "skill_name"],
        skill_text="skill_name",
        correct="correct",
        order="order_id",
        attempt="order_id",
        answer="answer_text",
        duration="ms_first_response",
    ),
    duration_unit=1e-3,
    encodings=["utf_8", "latin_1"],
    evidence=(),
)
GERVET = ColumnLayout("gervet", ["user_id", "item_id", "timestamp", "correct", "skill_id"], exact=True)
EEDI = ColumnLayout(
    "eedi",
    ["QuestionId", "UserId", "AnswerId", "IsCorrect"],
    _roles(
        student="UserId",
        item="QuestionId",
        correct="IsCorrect",
        answer="AnswerValue",
        time="DateAnswered",
        attempt="AnswerId",
        skill="SubjectId",
        split=["IsTarget", "IsTarget_0"],
    ),
    one_step=True,
    evidence=(),
)
EDUCDM = ColumnLayout("educdm", ["user_id", "item_id", "score"], exact=True)
IRW = ColumnLayout(
    "irw",
    ["id", "item", "resp"],
    {**names.ALIASES, **_roles(student="id", correct="resp", time="date", step="wave", duration="rt")},
    one_step=True,
)
TRANSACTIONS = replace(
    _datashop("datashop-transactions", "Outcome"),
    signature=["Anon Student Id", "Outcome", "Step Name"],
    attempt_number="Attempt At Step",
)
LAYOUTS = (
    ASSISTMENTS,
    ColumnLayout(
        "assistments-2015",
        ["user_id", "log_id", "sequence_id", "correct"],
        _roles(student="user_id", order="log_id", skill="sequence_id", correct="correct"),
        exact=True,
    ),
    _datashop("kddcup", "Correct First Attempt"),
    _datashop("datashop", "First Attempt"),
    TRANSACTIONS,
    EEDI,
    GERVET,
    EDUCDM,
    IRW,
    ColumnLayout("pybkt", ["order_id", "user_id", "skill_name", "correct"], defaults={"blanks": ["-1"]}),
)


def assign_roles(
    table: Table, layout: ColumnLayout, options: ReadOptions, report: ReadReport
) -> dict[str, str]:
    """The column of each role: the one that the user names, else the layout's."""
    roles = {}
    models = _skill_models(table)
    if layout.attempt_number:
        roles[ATTEMPT_NUMBER] = table.require(layout.attempt_number, "telling first attempts from retries")
    for role in (*names.ALIASES, *WITHIN):
        named = getattr(options, role, None)
        if role == "skill" and named in models and not table.find(named):
            roles[role] = models[named]
        elif named is not None and (
            not role.endswith("_text") or (isinstance(named, str) and table.find(named))
        ):
            roles[role] = table.require(named, option(role))
    # Numbers may restart in each skill, so the column that they restart in can have another role too.
    taken = {
        *(column for role, column in roles.items() if role not in WITHIN),
        *(table.require(name, option("ignore")) for name in options.ignore),
    }
    for role, usual in layout.roles.items():
        usual = [*usual, *names.VAGUE_STUDENT] if role == "student" else usual
        free = (name for name in map(table.find, usual) if name and name not in taken)
        name = None if role in roles else next(free, None)
        if name:
            roles[role] = name
            if role != "order":  # The order column may hold the attempt ids too.
                taken.add(name)
    if "attempt" not in roles and names.keys([roles.get("order", "")]) & names.keys(names.ALIASES["attempt"]):
        roles["attempt"] = roles["order"]
    usable = [name for name in models.values() if name not in taken]
    if usable and options.skill is None:
        by_key = {name_key(name): name for name in usable}
        roles.setdefault("skill", by_key.get("kcdefault") or by_key.get("kcoriginal") or usable[0])
    if len(models) > 1:
        report.notes.append(
            f"Choose among the skill models with {option('skill')}: {listing(list(models), 60)}."
        )
    if "correct" not in roles:
        raise missing_column(table.name, table.columns, "correct")
    return roles


def _skill_models(table: Table) -> dict[str, str]:
    """The column of each of DataShop's skill models, such as `KC (Original)` for `Original`."""
    named = filter(table.is_named, table.columns)
    matches = {name: re.fullmatch(r"(?i)KC\s*[(\uff08](.*)[)\uff09]", name) for name in named}
    return {match[1]: name for name, match in matches.items() if match}


def missing_column(source: str, columns: Sequence[str], role: str, otherwise: str = "") -> InputError:
    what = {"student": "student ids", "correct": "right and wrong outcomes"}[role]
    return InputError(
        f"{source} has no column of {what}, such as {role!r}. Its columns are {listing(columns)}. "
        f"Name the column with {option(role)}{otherwise}."
    )

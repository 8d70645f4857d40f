"""True states, and the summaries that are judged against them."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from jaxkt import InputError
from jaxkt.extension import SideTable, id_text
from jaxkt.simulation.arithmetic import OPERATIONS, Misconception, misconceptions_named
from llm_bottleneck.encoders.given import read_texts


class TrueState(NamedTuple):
    """Whether each construct is mastered, and a sentence for each misconception."""

    mastered: Mapping[str, bool]
    misconceptions: Sequence[str]


class ArithmeticState(NamedTuple):
    mastered: list[bool]
    misconceptions: list[Misconception]

    def in_words(self) -> TrueState:
        sentences = list(dict.fromkeys(one.sentence for one in self.misconceptions))
        return TrueState(dict(zip(OPERATIONS, self.mastered, strict=True)), sentences)


def read_arithmetic_states(source: object) -> dict[str, ArithmeticState]:
    """By student, from the simulator's table of true states."""
    table = SideTable(source, "the table of true states")
    found = [table.student_column, *map(table.find, [*OPERATIONS, "misconceptions"])]
    columns = [column for column in found if column is not None]
    if columns != found:
        raise InputError(
            f"{table.name} needs the columns student, {', '.join(OPERATIONS)} and misconceptions. "
            "Give the NAME.states.csv that jaxkt simulate arithmetic writes."
        )
    states = {}
    rows = zip(*map(table.texts, columns), strict=True)
    for row, (student, *flags, held) in enumerate(rows):
        for column, flag in zip(columns[1:], flags, strict=False):
            if flag not in ("0", "1"):
                raise table.error(row, column, "mastery is 0 or 1.")
        try:
            states[student] = ArithmeticState([flag == "1" for flag in flags], misconceptions_named(held))
        except KeyError as error:
            raise table.error(row, columns[-1], f"the simulator has no misconception {error}.") from None
    return states


def read_true_states(source: object) -> dict[str, TrueState]:
    if not isinstance(source, Mapping):
        return {student: state.in_words() for student, state in read_arithmetic_states(source).items()}
    if not all(isinstance(state, TrueState) for state in source.values()):
        raise InputError("states maps each student to a TrueState, or is the simulator's table of states.")
    return {id_text(student): state for student, state in source.items()}


def summaries_to_judge(source: object, states: Mapping[str, Any]) -> dict[str, str]:
    summaries = read_texts(source, "summaries")
    if not summaries:
        raise InputError("There is no summary to judge. Give those that summarize wrote.")
    if unknown := [student for student in summaries if student not in states]:
        raise InputError(f"There is no true state for student {unknown[0]!r}. Use the same ids in both.")
    return summaries

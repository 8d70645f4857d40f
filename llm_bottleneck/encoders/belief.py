"""An encoder that puts a fitted filter's belief into words."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

import jaxkt
from jaxkt import InputError
from jaxkt.extension import NO_SKILL, FittedModel, Responses, Saved, Vocabulary, build, restore_inner
from llm_bottleneck.language.cases import History
from llm_bottleneck.run import LanguageRun

_LEVELS = (
    (0.85, "Nearly always right on"),
    (0.6, "Usually right on"),
    (0.4, "Right half the time on"),
    (0.15, "Usually wrong on"),
    (0.0, "Nearly always wrong on"),
)
_WIDE_INTERVAL = 0.5


@dataclass(frozen=True)
class BeliefEncoder:
    """One sentence a practised skill, those furthest from the student's average first, within the budget."""

    fitted: Any
    budget: int
    count_tokens: Callable[[str], int]

    def summarize(self, run: LanguageRun, histories: Sequence[History]) -> list[str]:
        summaries = [""] * len(histories)
        if not any(history.answers for history in histories):
            return summaries
        data = _one_student_each(histories)
        bank = data.bank
        for (index,), beliefs in self.fitted.mastery(data).partition_by("student", as_dict=True).items():
            codes = np.unique(
                bank.combination_skills[histories[index].data.combination[histories[index].rows]]
            )
            practised = {bank.skills.texts[code] for code in codes if code >= 0}
            rows = [row for row in beliefs.to_dicts() if str(row["skill"]) in practised]
            sentences = _sentences(rows, bank.skill_text)
            kept = len(sentences)
            while kept and self.count_tokens(" ".join(sentences[:kept])) > self.budget:
                kept -= 1
            if not kept:
                raise InputError(f"A budget of {self.budget} tokens holds no sentence of a belief. Raise it.")
            run.counts.update(summaries=1, summaries_cut=kept < len(sentences))
            summaries[index] = " ".join(sentences[:kept])
        return summaries


def _one_student_each(histories: Sequence[History]) -> Responses:
    """Several histories may be one student's at different moments, and must not run into each other."""
    data = histories[0].data
    lengths = [len(history.rows) for history in histories]
    people = np.array([data.students.code(history.student) for history in histories])
    return replace(
        data.take(np.concatenate([history.rows for history in histories])),
        student=np.repeat(np.arange(len(histories), dtype=np.int32), lengths),
        students=Vocabulary.of(range(len(histories))),
        groups={name: group[people] for name, group in data.groups.items()},
    )


def _sentences(rows: Sequence[Mapping[str, Any]], names: Mapping[str, str]) -> list[str]:
    average = float(np.mean([row["mean"] for row in rows]))
    sentences = [_sentence("questions in general", average)]
    for row in sorted(rows, key=lambda row: -abs(row["mean"] - average)):
        unsure = row["lower"] is not None and row["upper"] - row["lower"] > _WIDE_INTERVAL
        skill = str(row["skill"])
        if skill != NO_SKILL:
            sentences.append(_sentence(names.get(skill, skill), row["mean"], unsure))
    return sentences


def _sentence(subject: str, chance: float, unsure: bool = False) -> str:
    level = next(words for least, words in _LEVELS if chance >= least)
    return f"{level} {subject} ({chance:.0%}{', uncertain' if unsure else ''})."


def fitted_belief(choice: Any, train: Responses | None, valid: Responses | None, seed: int) -> FittedModel:
    """`choice` if it is fitted already, or else that model fitted on `train`."""
    if not isinstance(choice, FittedModel):
        if train is None:
            raise InputError(
                "belief names a model that is not fitted. Pass a fitted one, or fit this bottleneck first: "
                "jaxkt fit DATA --model lbm --set belief=NAME --out DIR, then give DIR as --model."
            )
        choice = jaxkt.fit(choice, train, valid, seed=seed)
    if not hasattr(choice, "mastery"):
        raise InputError("belief must be a model with a table of mastery, such as bkt, irt or lens.")
    return choice


def restore_belief(saved: Saved, given: Any) -> FittedModel:
    """`given` is the user's filter, if they passed one: a saved file never names code to import."""
    model = None
    if given is not None:
        model = given.model if isinstance(given, FittedModel) else build(given)
    fitted = restore_inner(saved, model)
    if fitted is None:
        raise InputError(
            "This bottleneck words the belief of a filter that is neither built in nor installed. "
            "Load it with model=LanguageBottleneck(..., belief=MyFilter())."
        )
    return fitted

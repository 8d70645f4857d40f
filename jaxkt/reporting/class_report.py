"""What the class report says, section by section."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import polars as pl

from jaxkt.analysis.mastery import MasterySettings
from jaxkt.analysis.trajectories import trajectory_table
from jaxkt.api.comparison import audits
from jaxkt.api.fitted.filter import FittedFilter
from jaxkt.api.model import FittedModel
from jaxkt.api.registry import display_name
from jaxkt.batching.skill_items import FEW_ITEMS_A_SKILL
from jaxkt.data.bank import NO_SKILL, SKILL_SEPARATOR
from jaxkt.data.responses import BLANK, PERSON, Responses
from jaxkt.data.tables.skill_names import SKILL_NAME
from jaxkt.data.vocabulary import id_text
from jaxkt.errors import InputError
from jaxkt.evaluation.groups import Groups
from jaxkt.evaluation.metrics import Bootstrap
from jaxkt.live.inputs import as_list
from jaxkt.reporting import findings
from jaxkt.settings import require_share

MOST_STUDENTS = 100_000
MOST_STANDINGS = 200_000
MOST_POINTS = 400_000
MOST_GROUPINGS = 4
MOST_GROUPS = 12
MOST_LISTED = 30
LEVEL = 0.05


@dataclass(frozen=True)
class ClassReport:
    model: FittedModel
    data: Responses
    by: Any
    unknown: Any
    mastered_at: float

    rules = findings
    most_listed = MOST_LISTED

    def __post_init__(self) -> None:
        require_share(self, "mastered_at")
        if self.data.n_students > MOST_STUDENTS:
            raise InputError(f"A report holds at most {MOST_STUDENTS:,} students. Write one for each part.")
        for name in () if self.by is None else as_list(self.by):
            self._groups(name, self.data)
        values = {text for group in self.data.groups.values() for text in group.vocabulary.texts}
        if strangers := [value for value in as_list(self.unknown) if id_text(value) not in values]:
            raise InputError(f"No group has the value {strangers[0]!r}, so it cannot stand for unknown.")

    @property
    def model_name(self) -> str:
        return display_name(self.model.model)

    @cached_property
    def scored(self) -> tuple[Responses, np.ndarray]:
        return audits.scored(self.model, self.data)

    @cached_property
    def counts(self) -> dict[str, Any]:
        blank = int((self.data.correct == BLANK).sum())
        return {"students_also_in_train": 0, "unseen_item_answers": 0, "blank": blank} | self.model.audit(
            self.scored[0]
        )

    @cached_property
    def has_order(self) -> bool:
        return bool(((np.diff(self.data.step) != 0) & (np.diff(self.data.student) == 0)).any())

    @cached_property
    def standings(self) -> pl.DataFrame | None:
        if not isinstance(self.model, FittedFilter):
            return None
        return self._named(findings.standings(self.model, self.data, self.mastered_at))

    @cached_property
    def skills(self) -> pl.DataFrame:
        assert self.standings is not None
        return findings.class_by_skill(self.standings)

    @cached_property
    def mastery_kind(self) -> str:
        return findings.mastery_kind(self.model)

    @cached_property
    def students(self) -> pl.DataFrame:
        """One row a student. Those with most skills that need help come first."""
        assert self.standings is not None
        counts = {name: (pl.col("standing") == name).sum() for name in findings.STANDINGS}
        table = self.standings.group_by("student", maintain_order=True).agg(
            skills=pl.len(), answers=pl.col("answers").sum(), mean=pl.col("mean").mean(), **counts
        )
        return table.sort(findings.HELP, "mean", descending=[True, False], maintain_order=True)

    @cached_property
    def listed(self) -> dict[str, Any] | None:
        """The students, for the page's script. Limits keep the file small, and favour those in need."""
        if self.standings is None:
            return None
        shown = self.students.filter(pl.col("skills").cum_sum() <= MOST_STANDINGS)
        traced = shown.filter((pl.col("answers").cum_sum() <= MOST_POINTS) & self.has_order)["student"]
        rows = self.standings.join(
            self._paths(traced), on=["student", "skill"], how="left", maintain_order="left"
        )
        places = {name: place for place, name in enumerate(self.skills["skill"])}
        cells = pl.struct(
            pl.col("skill").replace_strict(places, return_dtype=pl.Int64),
            pl.col("standing").replace_strict(
                {name: place for place, name in enumerate(findings.STANDINGS)}, return_dtype=pl.Int64
            ),
            "answers",
            "right",
            *(_percent(name) for name in ("mean", "lower", "upper")),
            "path",
        )
        by_student = (
            rows.sort("mean", maintain_order=True).with_columns(cells=cells).group_by("student").agg("cells")
        )
        students = shown.select("student").join(by_student, on="student", maintain_order="left").rows()
        return {
            "skills": list(places),
            "standings": findings.STANDINGS,
            "students": [[str(name), [list(cell.values()) for cell in skills]] for name, skills in students],
            "traced": len(traced),
        }

    def _paths(self, students: pl.Series) -> pl.DataFrame:
        """For each student and skill, four numbers an answer: the outcome, and the mean and band after it."""
        assert isinstance(self.model, FittedFilter)
        if students.is_empty():
            return pl.DataFrame(
                schema={"student": students.dtype, "skill": pl.String, "path": pl.List(pl.Int64)}
            )
        chosen = np.isin(self.data.student, list(map(self.data.students.code, students)))
        table = self._named(
            trajectory_table(
                self.model.bound, self.data.take(chosen), None, MasterySettings(most_items=FEW_ITEMS_A_SKILL)
            )
        )
        numbers = pl.concat_list(pl.col("correct").cast(pl.Int64), *map(_percent, ("mean", "lower", "upper")))
        return table.with_columns(path=numbers).explode("path").group_by("student", "skill").agg("path")

    @cached_property
    def items(self) -> pl.DataFrame | None:
        return findings.item_quality(self.data) if self.data.bank.has_items else None

    @cached_property
    def flagged_items(self) -> list[dict[str, Any]]:
        assert self.items is not None
        return self.items.drop_nulls("flag").sort("correlation", nulls_last=True).to_dicts()

    def item_text(self, item: Any) -> str:
        return self.data.bank.item_text.get(str(item), "")

    @cached_property
    def curves(self) -> pl.DataFrame:
        return self._named(findings.curves_of(*self.scored))

    @cached_property
    def calibration(self) -> pl.DataFrame:
        return audits.calibration_table(*self.scored)

    @cached_property
    def scores(self) -> dict[str, float]:
        data, p = self.scored
        metrics = Bootstrap(data.student, data.correct).metrics(p)
        share = float(data.correct.mean())
        return {name: float(values[0]) for name, values in metrics.items()} | {
            "majority": max(share, 1 - share)
        }

    @cached_property
    def fairness(self) -> list[dict[str, Any]]:
        """For each grouping, its tables, or the `fault` for which there are none."""
        few = [
            name
            for name, group in self.data.groups.items()
            if name != PERSON and 1 < len(group.vocabulary) <= MOST_GROUPS
        ]
        sections = []
        for name in few[:MOST_GROUPINGS] if self.by is None else as_list(self.by):
            try:
                sections.append({"name": name, "fault": None, **self._audited(name)})
            except InputError as error:
                sections.append({"name": name, "fault": str(error)})
        return sections

    def _audited(self, name: str) -> dict[str, Any]:
        data, p = self.scored
        table = audits.fairness_table(data, p, self._groups(name, data))
        items = []
        if data.bank.has_items:
            tested = audits.dif(self.data, name, reference=table["group"][0], unknown=self._unknown_of(name))
            items = tested.filter(pl.col("q_value") < LEVEL, pl.col("size") != "A").sort("q_value").to_dicts()
        # Each of several groups is one more chance of a false alarm.
        return {"table": table, "items": items, "level": LEVEL / table["abroca"].count()}

    def _unknown_of(self, name: str) -> list[Any]:
        groups = [group for key, group in self.data.groups.items() if key.casefold() == str(name).casefold()]
        return [
            value
            for value in as_list(self.unknown)
            if any(id_text(value) in group.vocabulary.texts for group in groups)
        ]

    def _groups(self, name: str, data: Responses) -> Groups:
        return Groups.of(data, name, None, self._unknown_of(name))

    def _named(self, table: pl.DataFrame) -> pl.DataFrame:
        """With each skill under its name, where the data has one, and its id too where two share a name."""
        texts = {
            NO_SKILL: "All questions" if not self.data.bank.has_skills else "Questions without a skill",
            **self.model.skill_text,
            **self.data.bank.skill_text,
        }
        shared = {text for text, count in pl.Series(list(texts.values())).value_counts().rows() if count > 1}

        def name(skill: str) -> str:
            text = texts.get(skill, f"Skill {skill}" if skill.isdigit() else skill)
            return f"{text} ({skill})" if text in shared else text

        ids = table["skill"].cast(pl.String)
        names = {cell: " + ".join(map(name, cell.split(SKILL_SEPARATOR))) for cell in ids.unique()}
        if len(set(names.values())) < len(names):
            names = {cell: f"{text} ({cell})" for cell, text in names.items()}
        return table.with_columns(ids.replace(names)).drop(SKILL_NAME, strict=False)


def _percent(name: str) -> pl.Expr:
    """A column of shares as whole percentages, with -1 for a null."""
    return (pl.col(name) * 100).round().cast(pl.Int64).fill_null(-1)

"""The wording of every prompt."""

import os
import tomllib
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, fields
from pathlib import Path
from string import Template
from typing import NamedTuple

from jaxkt import InputError
from llm_bottleneck.language.text import natural_order, quoted

_ABOUT = "Here is how one student answered some questions.\n$history\n\n"
_TASK = (
    "in at most $words words: what they can do, what they cannot, and any systematic mistakes. Someone who "
    "reads nothing else must be able to predict which new questions this student will get right.$steering\n"
)
_ASKING = "Will this student answer the next question correctly?\n$question\n$reply"
_OPTIONAL = {"words", "steering", "reply"}


class Question(NamedTuple):
    text: str
    skills: str = ""


class Answer(NamedTuple):
    """In a history, `brief` stands for the question's text, and `group` is a heading to list it under."""

    question: Question
    correct: bool
    brief: str = ""
    group: str = ""

    @property
    def as_listed(self) -> Question:
        return self.question._replace(text=self.brief or self.question.text)


@dataclass(frozen=True)
class Prompts:
    """Templates, in which `$name` is filled in and `$$` is a dollar sign. Text from data arrives quoted."""

    encoder: str = f"{_ABOUT}Summarise this student's knowledge {_TASK}$reply"
    reviser: str = (
        "Here is a summary of one student's knowledge so far.\n$summary\n\n"
        "Here is how they have answered since.\n$history\n\n"
        "Keep what still holds, and where the two disagree trust the newer answers. "
        f"Write the summary anew {_TASK}$reply"
    )
    decoder: str = f"Here is a summary of one student's knowledge.\n$summary\n\n{_ASKING}"
    direct: str = _ABOUT + _ASKING
    question: str = "$text"
    question_with_skills: str = "$text (skills: $skills)"
    right: str = "$question right"
    wrong: str = "$question wrong"
    grouped: str = "Answered correctly:\n$right\nAnswered wrongly:\n$wrong"
    group: str = "$skills: $questions"
    empty_group: str = "none"
    no_answers: str = "(no answers yet)"
    no_summary: str = "Nothing is known about this student."
    note: str = "Teacher's note: $note"
    example: str = "Here is the summary of another student, as an example of the style: $example"
    think: str = "First reason step by step."
    summary_reply: str = "Reply with the summary and nothing else."
    yes_no_reply: str = "Yes or No?"

    def __post_init__(self) -> None:
        for field in fields(self):
            given = getattr(self, field.name)
            allowed = set(Template(str(field.default)).get_identifiers())
            if not isinstance(given, str) or not Template(given).is_valid():
                raise InputError(f"The prompt {field.name!r} must be text, with $$ for a dollar sign.")
            used = set(Template(given).get_identifiers())
            if not allowed - _OPTIONAL <= used <= allowed:
                needed, optional = (_listed(names) for names in (allowed - _OPTIONAL, allowed & _OPTIONAL))
                raise InputError(
                    f"The prompt {field.name!r} uses {_listed(used)}. It must use {needed}, "
                    f"and besides may use {optional}."
                )

    @classmethod
    def of(cls, source: object) -> "Prompts":
        """From a mapping or a TOML file of the templates that differ from these."""
        if isinstance(source, Prompts):
            return source
        if isinstance(source, str | os.PathLike):
            try:
                source = tomllib.loads(Path(source).expanduser().read_text(encoding="utf-8-sig"))
            except (OSError, ValueError) as error:
                raise InputError(f"Cannot read prompts from {source}: {error}. Give a TOML file.") from error
        known = [field.name for field in fields(cls)]
        if not isinstance(source, Mapping) or source.keys() - known:
            raise InputError(f"prompts must give templates under these names only: {', '.join(known)}.")
        return cls(**source)

    def changes(self) -> dict[str, str]:
        defaults = asdict(Prompts())
        return {name: text for name, text in asdict(self).items() if text != defaults[name]}

    def fill(self, name: str, **values: object) -> str:
        return Template(getattr(self, name)).substitute(values)

    def show_question(self, question: Question) -> str:
        name = "question_with_skills" if question.skills else "question"
        return self.fill(name, text=quoted(question.text), skills=quoted(question.skills))

    def show_history(self, answers: Sequence[Answer], note: str = "") -> str:
        if any(answer.group for answer in answers):
            right, wrong = (self._groups(answers, correct) for correct in (True, False))
            lines = [self.fill("grouped", right=right, wrong=wrong)]
        else:
            lines = [
                self.fill("right" if one.correct else "wrong", question=self.show_question(one.as_listed))
                for one in answers
            ] or [self.fill("no_answers")]
        return "\n".join([*lines, self.fill("note", note=quoted(note))] if note else lines)

    def _groups(self, answers: Sequence[Answer], outcome: bool) -> str:
        """Empty groups are listed too: a small model sees a word more easily than a gap."""
        lines = []
        ordered = sorted(answers, key=lambda one: natural_order(one.question.text))
        for group in sorted({answer.group for answer in answers}):
            texts = [one.as_listed.text for one in ordered if one.group == group and one.correct == outcome]
            listed = quoted("; ".join(texts)) if texts else self.fill("empty_group")
            lines.append(self.fill("group", skills=quoted(group), questions=listed))
        return "\n".join(lines)

    def reply_rule(self, name: str, cot: bool) -> str:
        """How a prompt ends. With chain of thought, the rule `name` comes in a second turn."""
        return self.fill("think" if cot else name)


def _listed(names: set[str]) -> str:
    return ", ".join(f"${name}" for name in sorted(names)) or "no names"

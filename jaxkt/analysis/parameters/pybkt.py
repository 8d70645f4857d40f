"""The table from pyBKT's `params()`, in our terms."""

import re
from collections.abc import Iterable

from jaxkt.core.parametric import Parametric
from jaxkt.core.params.declaration import ITEM, PREVIOUS_ITEM, SKILL
from jaxkt.errors import InputError
from jaxkt.fitting.given_values import Given
from jaxkt.models.bkt.model import BKT
from jaxkt.models.bkt.settings import ITEM_PAIR

CLASS = "class"
NAMES = {"prior": "prior", "learns": "learn", "forgets": "forget", "guesses": "guess", "slips": "slip"}
_PAIR = re.compile(r"\['?(?P<item>.*?)'?\] \['?(?P<previous>.*?)'?\]")


def from_pybkt(entries: Iterable[Given], model: Parametric) -> list[Given]:
    """Its one `class` column holds items, pairs or groups, so the model's settings say which."""
    if not isinstance(model, BKT):
        raise InputError("This is a table of pyBKT's parameters. Choose the model bkt for it.")
    translated = []
    for ids, values in entries:
        for theirs, value in values.items():
            name = NAMES.get(theirs, theirs)
            group = ids.get(CLASS, "default")
            by = model.guess_slip_by if name in ("guess", "slip") else model.learn_by
            if model.prior_by and name == "prior":
                continue
            if name == "forget" and value == 0 and not model.forgets:
                continue
            # pyBKT's priors by group are learn rates of a step before the first answer.
            if model.prior_by and not by and name == "learn" and group.lower() != "default":
                name = "prior"
                by = model.prior_by
            translated.append(Given({SKILL: ids.get(SKILL, ""), **_ids(theirs, group, by)}, {name: value}))
    return translated


def _ids(parameter: str, group: str, by: str | None) -> dict[str, str]:
    if group.lower() == "default":
        return {}
    if by == ITEM_PAIR and (pair := _PAIR.fullmatch(group)):
        return {ITEM: pair["item"], PREVIOUS_ITEM: pair["previous"]}
    if by in (None, ITEM_PAIR):
        raise InputError(
            f"pyBKT's {parameter} are by class, such as {group!r}. "
            "Say which column that is, with guess_slip_by, learn_by or prior_by."
        )
    return {str(by): group}

"""The names that `skill_text` gave, beside the ids of skills in a table."""

from collections.abc import Mapping
from typing import TYPE_CHECKING

from jaxkt.data.bank import SKILL_SEPARATOR

if TYPE_CHECKING:
    import polars as pl

SKILL_NAME = "skill_name"


def with_skill_names(
    table: "pl.DataFrame", texts: Mapping[str, str], column: str = "skill"
) -> "pl.DataFrame":
    """With `SKILL_NAME` after the `column` of skills, if any have names. A skill without one keeps its id."""
    if not texts or column not in table.columns or SKILL_NAME in table.columns:
        return table
    import polars as pl

    ids = table[column].cast(pl.String)
    names = {
        cell: " + ".join(texts.get(skill, skill) for skill in cell.split(SKILL_SEPARATOR))
        for cell in ids.drop_nulls().unique()
    }
    return table.clone().insert_column(table.columns.index(column) + 1, ids.replace(names).alias(SKILL_NAME))

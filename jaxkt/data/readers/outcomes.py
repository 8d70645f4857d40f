"""Right, wrong or blank: the ways in which outcomes are spelled."""

import math
import unicodedata
from functools import lru_cache

import numpy as np

from jaxkt.data.assembly.codes import look_up
from jaxkt.data.readers.options import ReadOptions, option
from jaxkt.data.readers.sources.cells import MISSING, Cells, number
from jaxkt.data.responses import BLANK
from jaxkt.data.vocabulary import Categories, id_text

_WORDS = {
    **dict.fromkeys(
        ["true", "t", "correct", "right", "yes", "y", "wahr", "vrai", "verdadero", "✓", "✔"], 1.0
    ),
    **dict.fromkeys(
        ["false", "f", "incorrect", "wrong", "no", "n", "falsch", "faux", "falso", "✗", "✘"], 0.0
    ),
    "hint": 0.0,  # a first attempt that asks for help is wrong, as DataShop counts it
}


@lru_cache(maxsize=4096)
def score(text: str) -> float:
    """The number that a cell stands for; NaN if it stands for none."""
    word = unicodedata.normalize("NFKC", text).strip().casefold()
    return _WORDS.get(word.removesuffix("."), number(word))


def is_blank(text: str, options: ReadOptions) -> bool:
    codes = [id_text(code) for code in options.blanks]
    return text.casefold() in MISSING or text in codes or any(number(text) == number(code) for code in codes)


def outcomes(cells: Cells, name: str, column: Categories, options: ReadOptions) -> np.ndarray:
    """1, 0 or `BLANK` for each cell. Any other score needs a threshold."""
    texts = column.vocabulary.texts
    blank = np.array([is_blank(text, options) for text in texts], bool)
    scores = np.array([math.nan if empty else score(text) for text, empty in zip(texts, blank, strict=True)])
    cells.refuse(
        name,
        column,
        np.isnan(scores) & ~blank,
        "is neither right nor wrong. Use 1 and 0, true and false, or correct and incorrect; "
        f"if it marks a missing answer, list it in {option('blanks')}.",
    )
    if options.threshold is None:
        cells.refuse(
            name,
            column,
            ~blank & (scores != 0) & (scores != 1),
            "is neither right (1) nor wrong (0). "
            f"For partial credit or ratings, set {option('threshold')} to the "
            f"least score that counts as right; list codes for a missing answer in {option('blanks')}; "
            "remove any row of totals.",
        )
    right = scores >= (1 if options.threshold is None else options.threshold)
    return look_up(np.where(blank, BLANK, right).astype(np.int8), column.codes, BLANK)

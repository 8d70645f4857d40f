"""Numbers that describe items, such as embeddings of their text."""

from dataclasses import dataclass

import numpy as np

from jaxkt.data.vocabulary import Vocabulary
from jaxkt.errors import InputError

MOST_FEATURES = 4096


@dataclass(frozen=True, eq=False)
class ItemFeatures:
    """`values` is `[items, names]`, and finite. It may describe items that nobody has answered."""

    items: Vocabulary
    names: tuple[str, ...]
    values: np.ndarray

    def extended(self, other: "ItemFeatures | None") -> "ItemFeatures":
        """With the items that only `other` describes. Its columns may come in another order."""
        if other is None or other is self:
            return self
        if differing := sorted(set(self.names) ^ set(other.names)):
            raise InputError(
                f"The item features differ from those given before, for instance in {differing[0]!r}. "
                "Use the same columns throughout."
            )
        items, codes = self.items.extended(other.items)
        if items is self.items:
            return self
        columns = Vocabulary.of(other.names).codes(Vocabulary.of(self.names))
        new = other.values[codes >= len(self.items)][:, columns]
        return ItemFeatures(items, self.names, np.concatenate([self.values, new]))

    def standardised(self, usual: Vocabulary) -> np.ndarray:
        """The values, scaled so that those of the `usual` items average zero and have a length near 1."""
        codes = self.items.codes(usual)
        if codes.max(initial=-1) < 0:
            raise InputError("No item that has answers has features. Use the same ids in both tables.")
        known = self.values[codes[codes >= 0]].astype(np.float64)
        varies = np.ptp(known, axis=0) > 0
        scale = np.where(varies, known.std(axis=0) * np.sqrt(varies.sum()), np.inf)
        return ((self.values - known.mean(axis=0)) / scale).astype(np.float32)

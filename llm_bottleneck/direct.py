"""The Direct baseline."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from jaxkt.extension import Responses
from llm_bottleneck.language.cases import PredictionCase
from llm_bottleneck.model import FittedLanguageModel, LanguageModel
from llm_bottleneck.run import LanguageRun


@dataclass(frozen=True)
class Direct(LanguageModel):
    """One language model reads the history and the question, with no summary between them."""

    def prepared(self, train: Responses | None, valid: Responses | None, seed: int) -> "FittedDirect":
        return FittedDirect(self, seed)


class FittedDirect(FittedLanguageModel):
    def log_odds(self, run: LanguageRun, cases: Sequence[PredictionCase]) -> list[np.ndarray]:
        groups = []
        for case in cases:
            note = self.history_notes.get(case.history.student, "")
            history = self.model.wording.show_history(case.history.answers, note)
            groups.append([self.decoder.asking("direct", one, history=history) for one in case.questions])
        return self.decoder.ask(run, groups)

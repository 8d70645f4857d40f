"""Teaching the decoder to predict answers from summaries."""

from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from llm_bottleneck.decoder import Predictions
from llm_bottleneck.fitted_bottleneck import FittedBottleneck
from llm_bottleneck.training.settings import DecoderTraining
from llm_bottleneck.training.stage import Folder, Stage, Student, passing_run, scores
from llm_bottleneck.training.teachers import teachers_summaries
from llm_bottleneck.training.trainable import TrainableModel

if TYPE_CHECKING:
    import torch


class Example(NamedTuple):
    """The prompts that ask about one summary, and their answers."""

    prompts: list[str]
    correct: list[bool]


def train_decoder(
    start: Any, data: Any, out: Folder, *, teacher: Any = None, valid: Any = None, **settings: Any
) -> FittedBottleneck:
    """Fine-tune the decoder to predict each student's next answers from a summary of their first.

    Args:
        start: a `LanguageBottleneck`, fitted or not, the folder of an earlier run, or a model's name.
        out: a folder for the run. Calling again with the same arguments resumes it.
        teacher: whose summaries to learn from, as in `warm_start`; by default, those of `start`.
        valid: the validation students; by default, a share of those in `data`.
        settings: see `Training`.
    """
    stage = Stage(DecoderTraining, settings, start, data, valid, out)
    from llm_bottleneck.training.supervised import SupervisedTrainer

    decoder, students = (
        stage.bottleneck.decoder,
        [stage.students(part) for part in (stage.train, stage.valid)],
    )
    summaries = teachers_summaries(stage.untrained if teacher is None else teacher, stage, students)

    def example(student: Student, summary: str) -> Example:
        prompts = [decoder.prompt(summary, question) for question in student.case.questions]
        stage.require_room([max(prompts, key=len)], 0)
        return Example(prompts, student.correct.tolist())

    def measure(some: Sequence[Example]) -> list[dict[str, float]]:
        log_odds = decoder.ask(passing_run(), [one.prompts for one in some])
        return [
            scores(Predictions(own, np.array(one.correct))) for own, one in zip(log_odds, some, strict=True)
        ]

    examples, held_out = (list(map(example, *part)) for part in zip(students, summaries, strict=True))
    trainer = partial(SupervisedTrainer, stage.model, examples, partial(packed_loss, stage.model))
    return stage.run(trainer, examples, held_out, measure)


def packed_loss(model: TrainableModel, wrapper: Any, example: Example) -> "torch.Tensor":
    """The mean surprise at the true Yes or No, in any spelling. The summary is read once for all of them."""
    import torch

    from llm_bottleneck.backends.packing import can_pack, last_logits, packs

    yes, no = model.tokens.yes_no
    surprises = []
    for pack in packs(
        model.tokens.encode([(prompt,) for prompt in example.prompts]), can_pack(model.network)
    ):
        words = last_logits(model.network, pack, wrapper).float().log_softmax(1)
        correct = torch.tensor([example.correct[index] for index in pack.members], device=words.device)
        surprises.append(-torch.where(correct, words[:, yes].logsumexp(1), words[:, no].logsumexp(1)))
    return torch.cat(surprises).mean()

"""Teaching the decoder to predict answers from summaries."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache, partial
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from jaxkt.extension import Responses
from llm_bottleneck.bottleneck import FittedBottleneck
from llm_bottleneck.decoder import Predictions
from llm_bottleneck.language.prompts import Question
from llm_bottleneck.language.text import quoted
from llm_bottleneck.training.settings import DecoderTraining
from llm_bottleneck.training.stage import Folder, Stage, TrainingCase, passing_run, scores
from llm_bottleneck.training.teachers import teachers_summaries
from llm_bottleneck.training.trainable import TrainableModel

if TYPE_CHECKING:
    import torch
    from transformers import TrainerState

FORMAT_WEIGHT = 0.1  # the weight of replying Yes or No at all, beside that of choosing the right one


class DecoderExample(NamedTuple):
    """The prompts that ask about one summary, their answers, and the names of their skills."""

    prompts: list[str]
    correct: list[bool]
    skills: Sequence[str] = ()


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

    decoder = stage.bottleneck.decoder
    students = [stage.students(part) for part in (stage.train, stage.valid)]
    summaries = teachers_summaries(stage.untrained if teacher is None else teacher, stage, students)

    @cache
    def with_skills(answers: Responses) -> list[Question]:
        return replace(stage.start, constructs=True).transcript(answers).questions

    def example(student: TrainingCase, summary: str) -> DecoderExample:
        prompts = [decoder.prompt(summary, question) for question in student.case.questions]
        stage.require_room([max(prompts, key=len)], 0)
        named = with_skills(student.case.history.data) if stage.settings.hints else []
        return DecoderExample(
            prompts, student.correct.tolist(), [named[row].skills for row in student.case.rows if named]
        )

    def measure(some: Sequence[DecoderExample]) -> list[dict[str, float]]:
        log_odds = decoder.ask(passing_run(), [one.prompts for one in some])
        return [
            scores(Predictions(values, np.array(one.correct)))
            for values, one in zip(log_odds, some, strict=True)
        ]

    examples = list(map(example, students[0], summaries[0]))
    held_out = list(map(example, students[1], summaries[1]))
    trainer = partial(SupervisedTrainer, stage.model, examples, partial(_hinted_loss, stage))
    return stage.run(trainer, examples, held_out, measure)


def _hinted_loss(
    stage: Stage[DecoderTraining], wrapper: "torch.nn.Module", example: DecoderExample, state: "TrainerState"
) -> "torch.Tensor":
    """A small model finds a skill in the summary much sooner if it is first told which to look for."""
    steps = max(min(stage.settings.hints, state.max_steps // 2), 1)
    hinted = round(len(example.skills) * np.clip(2 - 2 * state.global_step / steps, 0, 1))
    prompts = [
        f"{prompt} {quoted(skills)[1:-1]}"
        for prompt, skills in zip(example.prompts, example.skills[:hinted], strict=False)
    ]
    return packed_loss(stage.model, wrapper, example._replace(prompts=prompts + example.prompts[hinted:]))


def packed_loss(model: TrainableModel, wrapper: "torch.nn.Module", example: DecoderExample) -> "torch.Tensor":
    """The mean log-loss on the true one of Yes and No, in any spelling. The summary is read only once."""
    import torch

    from llm_bottleneck.backends.packs import can_pack, last_logits, packs

    yes, no = model.tokens.yes_no
    log_losses = []
    for pack in packs(
        model.tokens.encode([(prompt,) for prompt in example.prompts]), can_pack(model.network)
    ):
        words = last_logits(model.network, pack, wrapper).float().log_softmax(1)
        correct = torch.tensor([example.correct[index] for index in pack.members], device=words.device)
        if_yes = words[:, yes].logsumexp(1)
        if_no = words[:, no].logsumexp(1)
        log_losses.append(
            (1 - FORMAT_WEIGHT) * torch.logaddexp(if_yes, if_no) - torch.where(correct, if_yes, if_no)
        )
    return torch.cat(log_losses).mean()

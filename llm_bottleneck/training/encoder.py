"""Teaching the encoder by reward: TRL's GRPO trainer with the DAPO loss, against a frozen decoder."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cache, partial
from typing import TYPE_CHECKING, Any

import numpy as np

from jaxkt import InputError
from llm_bottleneck.backends.chat_tokens import TEMPLATE_OPTIONS
from llm_bottleneck.backends.interface import Reply, Request
from llm_bottleneck.bottleneck import FittedBottleneck
from llm_bottleneck.decoder import Predictions
from llm_bottleneck.encoders.language_model import summary_in
from llm_bottleneck.run import LanguageRun
from llm_bottleneck.training.rewards import Attempt, Weighted, weighted_rewards
from llm_bottleneck.training.settings import EncoderTraining
from llm_bottleneck.training.stage import Folder, Stage, TrainingCase, passing_run, scores

if TYPE_CHECKING:
    from trl import GRPOTrainer


def train_encoder(
    start: Any, data: Any, out: Folder, *, valid: Any = None, **settings: Any
) -> FittedBottleneck:
    """Sample several summaries of each student, and move the encoder towards those that earn more.

    Teachers' notes in `start` are part of training, and are left out of validation and of the result.
    For the settings see `EncoderTraining`, and for the other arguments `train_decoder`.
    """
    stage = Stage(EncoderTraining, settings, start, data, valid, out)
    students = stage.students(stage.train)
    held_out = stage.students(stage.valid)
    needed = stage.settings.batch * stage.processes.num_processes
    if len(students) < needed:
        raise InputError(f"A step takes {needed} students, but there are {len(students)}. Lower batch.")
    prompts = stage.encoder_prompts(students)
    unnoted = replace(stage.bottleneck, model=replace(stage.bottleneck.model, summary_notes=None))

    with stage.bottleneck.running() as run:
        stage.bottleneck.count_notes(run, stage.train)

        def measure(some: Sequence[TrainingCase]) -> list[dict[str, float]]:
            requests = [
                Request((prompt,), stage.start.budget) for prompt in stage.encoder_prompts(some, False)
            ]
            attempts = attempts_at(unnoted, run, some, passing_run().write(stage.model, requests))
            return [scores(one.unseen()) | {"share_of_budget": one.share_of_budget} for one in attempts]

        trainer = partial(_trainer, stage, prompts, _reward_functions(stage, run, students))
        return stage.run(trainer, [prompts, stage.bottleneck.summary_notes], held_out, measure)


def attempts_at(
    bottleneck: FittedBottleneck, run: LanguageRun, students: Sequence[TrainingCase], replies: Sequence[Reply]
) -> list[Attempt]:
    """The decoder is asked only if a reward needs it, and then about all of the summaries at once."""
    summaries = list(map(summary_in, replies))
    histories = [student.case.history for student in students]

    @cache
    def decoded(seen: bool) -> list[Predictions]:
        asked = [(case.questions, correct) for case, correct in students]
        if seen:
            asked = [
                (
                    [one.question for one in history.answers],
                    np.array([one.correct for one in history.answers]),
                )
                for history in histories
            ]
        noted = list(map(bottleneck.with_note, summaries, histories))
        log_odds = bottleneck.decoder.decode(run, noted, [questions for questions, _ in asked])
        return [Predictions(values, correct) for values, (_, correct) in zip(log_odds, asked, strict=True)]

    def predictions(index: int, seen: bool) -> Predictions:
        return decoded(seen)[index]

    count_tokens = bottleneck.model.backends["encoder"].count_tokens
    budget = bottleneck.model.budget
    return [
        Attempt(
            summary,
            histories[index].student,
            count_tokens(summary) / budget,
            replies[index].cut,
            unseen=partial(predictions, index, False),
            seen=partial(predictions, index, True),
        )
        for index, summary in enumerate(summaries)
    ]


def _reward_functions(
    stage: Stage[EncoderTraining], run: LanguageRun, students: Sequence[TrainingCase]
) -> list[tuple[Callable[..., list[float]], float]]:
    """Our rewards as TRL calls them, with their weights. The run's cache spares the decoder any repeats."""
    model = stage.model
    budget = stage.start.budget

    def reply_in(tokens: list[int]) -> Reply:
        from llm_bottleneck.backends.generation import ending_tokens

        ended = tokens[-1] in ending_tokens(model.network, model.tokens.tokenizer)
        return Reply(model.text_of(tokens[:-1] if ended else tokens, budget), cut=not ended)

    def for_trl(reward: Weighted) -> Callable[..., list[float]]:
        def function(completion_ids: list[list[int]], index: list[int], **_: Any) -> list[float]:
            chosen = [students[place] for place in index]
            replies = list(map(reply_in, completion_ids))
            return list(map(reward.of, attempts_at(stage.bottleneck, run, chosen, replies)))

        function.__name__ = reward.name  # TRL logs it under this name
        return function

    rewards = weighted_rewards(stage.settings.rewards, stage.settings.phrase)
    return [(for_trl(reward), reward.weight) for reward in rewards]


def _trainer(
    stage: Stage[EncoderTraining], prompts: Sequence[str], rewards: Sequence[tuple[Any, float]], **shared: Any
) -> "GRPOTrainer":
    from datasets import Dataset
    from trl import GRPOConfig, GRPOTrainer

    settings = stage.settings
    tokens = stage.model.tokens
    config = GRPOConfig(
        **shared,
        loss_type="dapo",
        num_generations=settings.group,
        per_device_train_batch_size=settings.group,
        beta=settings.beta,
        temperature=settings.temperature,
        scale_rewards=settings.scale_rewards,
        max_completion_length=stage.start.budget,
        reward_weights=[weight for _, weight in rewards],
        chat_template_kwargs=TEMPLATE_OPTIONS,
    )
    columns = {"prompt": [tokens.unencoded((prompt,)) for prompt in prompts], "index": range(len(prompts))}
    with _no_telemetry():
        return GRPOTrainer(
            stage.model.adapted,
            reward_funcs=[function for function, _ in rewards],
            args=config,
            train_dataset=Dataset.from_dict(columns),
            processing_class=tokens.tokenizer,
        )


@contextmanager
def _no_telemetry() -> Iterator[None]:
    """TRL would tell the hub of each trainer that is made."""
    from huggingface_hub import constants

    before = constants.HF_HUB_DISABLE_TELEMETRY
    constants.HF_HUB_DISABLE_TELEMETRY = True
    try:
        yield
    finally:
        constants.HF_HUB_DISABLE_TELEMETRY = before

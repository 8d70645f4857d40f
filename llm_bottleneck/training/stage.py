"""What every stage of training does alike: choose students, run a trainer, and save the result."""

import os
import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import fields, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, Generic, NamedTuple, TypeVar

import numpy as np

import jaxkt
from jaxkt import FitWarning, InputError
from jaxkt.extension import BLANK, Protocol, Responses, converted_settings, is_saved_model, settings_of
from llm_bottleneck.backends.cache import Cache, key_of
from llm_bottleneck.backends.interface import Backend
from llm_bottleneck.backends.local import LocalModel
from llm_bottleneck.bottleneck import FittedBottleneck, LanguageBottleneck
from llm_bottleneck.decoder import Predictions
from llm_bottleneck.extra import require_extra
from llm_bottleneck.language.cases import PredictionCase
from llm_bottleneck.model import ABOUT_STUDENTS, in_groups
from llm_bottleneck.run import LanguageRun
from llm_bottleneck.training.folder import RunFolder
from llm_bottleneck.training.rewards import weighted_rewards
from llm_bottleneck.training.settings import Training
from llm_bottleneck.training.trainable import TrainableModel

if TYPE_CHECKING:
    from llm_bottleneck.training.checks import Measure

Settings = TypeVar("Settings", bound=Training)
Folder = str | os.PathLike[str]


class TrainingCase(NamedTuple):
    """A history, the questions that followed it, and how they were answered."""

    case: PredictionCase
    correct: np.ndarray


class Stage(Generic[Settings]):
    """One stage of training, on one half of a bottleneck.

    Attributes:
    bottleneck: as given, except that the half in training is `model`.
    train, valid: the answers of the training and of the validation students.
    """

    def __init__(
        self, kind: type[Settings], given: Mapping[str, Any], start: Any, data: Any, valid: Any, out: Folder
    ) -> None:
        require_extra("torch", "transformers", "peft", "accelerate", "trl", "datasets")
        self.settings = settings = kind(**converted_settings(kind, given))
        self.folder = RunFolder(out)
        self.start = _starting_point(start, settings)
        half = self.start.backends[settings.role]
        if not isinstance(half, LocalModel):
            raise InputError(f"Only a model on this machine can be trained. Set local={settings.role}.")
        self.model = TrainableModel(half.name, half.device, half.dtype, settings=settings)
        self.train, self.valid = self._split(self.start.read(data), valid)
        from accelerate import PartialState

        self.processes = PartialState(cpu=self.model.placement["use_cpu"])

    @cached_property
    def untrained(self) -> FittedBottleneck:
        return self.start.prepared(self.train, self.valid, self.settings.seed)

    @cached_property
    def bottleneck(self) -> FittedBottleneck:
        in_training: dict[str, Any] = {self.settings.role: self.model}
        return replace(self.untrained, model=replace(self.start, **in_training))

    def encoder_prompts(self, students: Sequence[TrainingCase], with_notes: bool = True) -> list[str]:
        encoder = self.bottleneck.language_encoder
        notes = encoder.notes if with_notes else {}
        histories = [student.case.history for student in students]
        prompts = [encoder.prompt(history.answers, notes.get(history.student, "")) for history in histories]
        self.require_room(prompts, self.start.budget)
        return prompts

    def require_room(self, prompts: Sequence[str], reply: int) -> None:
        """Refuse a prompt that is too long now, and not hours into training."""
        for group in in_groups(prompts):
            self.model.encoded([(prompt,) for prompt in group], [reply] * len(group))

    def students(self, data: Responses) -> list[TrainingCase]:
        asked = Protocol("holdout", self.settings.seen, self.settings.targets).asked(data)
        shown = replace(data, correct=np.where(asked, np.int8(BLANK), data.correct))
        cases = self.start.transcript(shown).cases(asked)
        return [TrainingCase(case, data.correct[case.rows] == 1) for case in cases]

    def run(
        self, trainer_of: Callable[..., Any], examples: object, held_out: Sequence[Any], measure: "Measure"
    ) -> FittedBottleneck:
        """Train, or go on training, and return the bottleneck with the adapter chosen.

        Args:
            trainer_of: makes the trainer from the arguments that all stages share.
            examples: JSON values that differ if the training data does.
        """
        from llm_bottleneck.training.checks import best_step

        if not self.folder.finished:
            self.model.adapted  # noqa: B018  (so that a model that cannot be trained leaves no folder)
        with self.processes.main_process_first():
            self.folder.claim(self._job(examples))
        if self.folder.finished:
            return self._result(None)
        log = self._trained(trainer_of, held_out, measure)
        step = best_step(log, self.settings.keep)
        if step == 0:
            message = "No step did better on the validation students than the start, so that is kept."
            warnings.warn(message, FitWarning, stacklevel=3)
        return self._result(step)

    def _trained(self, trainer_of: Callable[..., Any], held_out: Sequence[Any], measure: "Measure") -> Any:
        from transformers import PrinterCallback

        from llm_bottleneck.training.checks import Checks, out_of_patience

        checkpoint, state = self.folder.last_checkpoint()
        log = state.get("log_history", [])
        if log and (state["global_step"] >= state["max_steps"] or out_of_patience(log, self.settings)):
            return log
        trainer = trainer_of(**self._arguments())
        if self.settings.optimizer == "muon":
            trainer.optimizer = self.model.muon()
        trainer.remove_callback(PrinterCallback)
        trainer.add_callback(Checks(self.model, self.folder, held_out, measure))
        trainer.train(resume_from_checkpoint=checkpoint and str(checkpoint))
        return trainer.state.log_history

    def _arguments(self) -> dict[str, Any]:
        import torch

        settings = self.settings
        placement = self.model.placement
        if not placement["use_cpu"] and self.processes.num_processes == 1 and torch.cuda.device_count() > 1:
            raise InputError(
                "Several GPUs are visible to one process. Start the command with accelerate launch, or "
                "choose one GPU with CUDA_VISIBLE_DEVICES."
            )
        return placement | {
            "output_dir": str(self.folder.checkpoints),
            "num_train_epochs": settings.epochs,
            "max_steps": settings.steps or -1,
            "gradient_accumulation_steps": settings.batch,
            "learning_rate": settings.learning_rate,
            # Below 1 it is a share, rounded up. The first step of a warm-up learns nothing.
            "warmup_steps": int(settings.warmup * settings.steps) if settings.steps else settings.warmup,
            "activation_checkpointing": settings.recompute,
            "seed": settings.seed,
            "logging_steps": 1,
            "logging_nan_inf_filter": False,
            "save_strategy": "no",  # `Checks` asks for each checkpoint
            "save_total_limit": 1,
            "report_to": "none",
            "disable_tqdm": True,
            "remove_unused_columns": False,
            "dataloader_pin_memory": False,
            "ddp_find_unused_parameters": False,
            "ddp_broadcast_buffers": False,
        }

    def _split(self, data: Responses, valid: Any) -> tuple[Responses, Responses]:
        train = self._long_enough(data, "training")
        if valid is not None:
            return train, self._long_enough(self.start.read(valid), "validation")
        if train.n_students < 2:
            raise InputError("Training needs two students or more with enough answers, one for validation.")
        return train.split(self.settings.validation, self.settings.seed)

    def _long_enough(self, data: Responses, part: str) -> Responses:
        asked = Protocol("holdout", self.settings.seen, self.settings.targets).asked(data)
        kept = data.take(np.isin(data.student, data.student[asked]))
        if short := data.n_students - kept.n_students:
            message = f"{short:,} {part} students were left out, having fewer answers than seen plus targets."
            warnings.warn(message, FitWarning, stacklevel=5)
        return kept

    def _job(self, examples: object) -> dict[str, Any]:
        """A record by which a resumed run is checked to be the same. Students appear in it as a hash."""
        settings = {setting.name: getattr(self.settings, setting.name) for setting in fields(self.settings)}
        if rewards := settings.get("rewards"):
            settings["rewards"] = {one.name: one.weight for one in weighted_rewards(rewards, "")}
        outcomes = [part.correct.tolist() for part in (self.train, self.valid)]
        return {
            "stage": self.settings.name,
            **settings,
            "bottleneck": key_of(settings_of(self.start)),
            "data": key_of([examples, outcomes]),
        }

    def _result(self, step: int | None) -> FittedBottleneck:
        """The trained bottleneck, saved with the adapter of `step`. With no `step`, it is saved already."""
        changes: dict[str, Any] = {self.settings.role: str(self.folder.path), "calibrate": 0}
        changes |= dict.fromkeys(ABOUT_STUDENTS)
        trained = replace(self.start, **changes, belief=self.bottleneck.belief)
        result = trained.prepared(None, None, self.settings.seed).fitted_on(passing_run(), self.train)
        self.processes.wait_for_everyone()
        if step is not None and self.processes.is_main_process:
            self.folder.finish(step, result)
        self.processes.wait_for_everyone()
        return result


def passing_run() -> LanguageRun:
    """A run that caches no reply, for a model whose weights are changing."""
    return LanguageRun(Cache(None))


def scores(predictions: Predictions) -> dict[str, float]:
    return {"accuracy": float(predictions.hits.mean()), "loss": float(predictions.log_losses.mean())}


def _starting_point(start: Any, settings: Training) -> LanguageBottleneck:
    if is_saved_model(start):
        start = jaxkt.load(start)
    if isinstance(start, FittedBottleneck):
        start = replace(start.model, belief=start.belief)
    elif isinstance(start, str | os.PathLike):
        start = LanguageBottleneck(str(start))
    if not isinstance(start, LanguageBottleneck):
        raise InputError(f"Training starts from a LanguageBottleneck or a model's name, not {start!r}.")
    for name in start.model_fields:
        if isinstance(getattr(start, name), Backend):
            raise InputError(
                f"The result could not be saved with {name} as an object. Give its name instead."
            )
    if start.cot or (start.chunk and settings.role == "encoder"):
        raise InputError("Training teaches replies of one turn, so it cannot use cot or chunk. Drop that.")
    if settings.role == "decoder":
        return start
    if start.summaries is not None:
        raise InputError("summaries would replace the encoder that is to be trained. Drop it.")
    # A decoder that learnt from beliefs goes on expecting each question's skills.
    return replace(start, belief=None, constructs=start.shows_skills)

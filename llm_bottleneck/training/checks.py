"""Validation during training: the log, early stopping, and the choice of adapter."""

import math
import shutil
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from accelerate import PartialState
from accelerate.utils import gather_object
from transformers import TrainerCallback, TrainerControl, TrainerState, TrainingArguments

from jaxkt import FitError
from llm_bottleneck.training.folder import RunFolder
from llm_bottleneck.training.settings import Training
from llm_bottleneck.training.trainable import TrainableModel

Log = Sequence[Mapping[str, Any]]
# From some validation examples to the metrics of each.
Measure = Callable[[Sequence[Any]], list[dict[str, float]]]

# TRL's name for the share of groups whose rewards are all equal, and which therefore teach nothing.
_RENAMED = {"frac_reward_zero_std": "equal_groups"}
_AVERAGED = ("loss", "reward", "equal_groups")


def validations(log: Log) -> Log:
    return [row for row in log if "valid_loss" in row]


def best_step(log: Log, keep: str) -> int:
    def fault(row: Mapping[str, Any]) -> tuple[float, ...]:
        first = {"last": -row["step"], "accuracy": -row.get("valid_accuracy", 0), "loss": 0}[keep]
        return first, row["valid_loss"]

    return min(validations(log), key=fault)["step"]


def out_of_patience(log: Log, settings: Training) -> bool:
    if settings.patience is None or not validations(log):
        return False
    best = best_step(log, settings.keep)
    return sum(row["step"] > best for row in validations(log)) >= settings.patience


@dataclass(eq=False)
class Checks(TrainerCallback):
    """It keeps its results in the trainer's own log, so that they are checkpointed and resumed with it."""

    model: TrainableModel
    folder: RunFolder
    examples: Sequence[Any]
    measure: Measure

    def on_train_begin(
        self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **_: Any
    ) -> None:
        if not state.global_step:
            self._validate(state)

    def on_step_end(
        self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **_: Any
    ) -> None:
        control.should_save = self._due(state)

    def on_log(self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **_: Any) -> None:
        """The trainer logs each step, and then saves any checkpoint."""
        row = state.log_history[-1]
        if "loss" not in row:  # its closing summary
            return
        if not math.isfinite(row["loss"]):
            raise FitError(f"The loss overflowed at step {row['step']}. Lower learning_rate, or use float32.")
        row.update({ours: row.pop(theirs) for theirs, ours in _RENAMED.items() if theirs in row})
        if self._due(state):
            self._validate(state)
            control.should_training_stop |= out_of_patience(state.log_history, self.model.settings)
        elif state.is_world_process_zero:
            self.folder.write_log(state.log_history)

    def _due(self, state: TrainerState) -> bool:
        return (
            state.global_step % self.model.settings.check_every == 0 or state.global_step >= state.max_steps
        )

    def _validate(self, state: TrainerState) -> None:
        processes = PartialState()
        network = self.model.adapted
        examples = self.examples[processes.process_index :: processes.num_processes]
        was_training = network.training
        network.eval()
        with torch.no_grad():
            rows = gather_object(self.measure(examples) if examples else [])
        network.train(was_training)
        step = state.global_step
        log = state.log_history
        results = {f"valid_{name}": float(np.mean([row[name] for row in rows])) for name in rows[0]}
        log.append({"step": step, **results})
        if not state.is_world_process_zero:
            return
        # An interrupted run may have got further than its last checkpoint.
        shutil.rmtree(self.folder.adapter_at(step), ignore_errors=True)
        self.model.save(self.folder.adapter_at(step))
        self.folder.write_log(log)
        recent = [
            row for row in log if row["step"] > step - self.model.settings.check_every and "loss" in row
        ]
        means = {
            name: np.mean([row[name] for row in recent]) for name in _AVERAGED if recent and name in recent[0]
        }
        figures = ", ".join(
            f"{name.replace('_', ' ')} {value:.4f}" for name, value in (means | results).items()
        )
        print(f"{self.model.settings.name}, step {step} of {state.max_steps}: {figures}", file=sys.stderr)

"""Supervised training on any loss, by the `transformers` trainer."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from transformers import Trainer, TrainingArguments

from llm_bottleneck.training.trainable import TrainableModel

# From the network to call, one student's example and the trainer's state to a loss.
Loss = Callable[[Any, Any, Any], torch.Tensor]


class SupervisedTrainer(Trainer):
    """A pass reads one student, so nothing is padded. A step averages over several passes."""

    loss_is_scaled_for_ga = False

    def __init__(self, model: TrainableModel, examples: Sequence[Any], loss: Loss, **arguments: Any) -> None:
        self.examples = examples
        self.loss_of = loss
        super().__init__(
            model.adapted,
            TrainingArguments(per_device_train_batch_size=1, **arguments),
            data_collator=lambda indices: {"index": torch.tensor(indices)},
            train_dataset=range(len(examples)),
        )

    def compute_loss(self, model: Any, inputs: Any, *_: Any, **__: Any) -> torch.Tensor:
        return self.loss_of(model, self.examples[int(inputs["index"])], self.state)

"""Questions a second in a step of `train-decoder`, beside TRL's SFTTrainer with one example a question.

    python experiments/benchmarks/decoder_training.py [--model NAME] [--questions N] [--quick]

Both train the same LoRA adapter in float32 without gradient checkpointing, and a step of each takes the same
prompts: one true state, and all its questions. The first step is not timed, and the others' median counts.
"""

import argparse
import json
import os
import tempfile
import time
from collections.abc import Callable
from typing import Any

os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")

import numpy as np
from datasets import Dataset
from transformers import PrinterCallback, TrainerCallback
from trl import SFTConfig, SFTTrainer

from jaxkt.simulation import Arithmetic
from llm_bottleneck import LanguageBottleneck
from llm_bottleneck.backends.interface import messages
from llm_bottleneck.training.decoder import Example, packed_loss
from llm_bottleneck.training.settings import DecoderTraining
from llm_bottleneck.training.supervised import SupervisedTrainer
from llm_bottleneck.training.trainable import TrainableModel


class Stopwatch(TrainerCallback):
    def __init__(self, clock: Callable[[], float]) -> None:
        self.clock, self.ends = clock, []

    def on_step_end(self, *_: Any, **__: Any) -> None:
        self.ends.append(self.clock())


def ours(model: TrainableModel, example: Example, **arguments: Any) -> Any:
    return SupervisedTrainer(
        model, [example], lambda network, one, _: packed_loss(model, network, one), **arguments
    )


def stock(model: TrainableModel, example: Example, **arguments: Any) -> Any:
    rows = [
        {
            "prompt": messages((prompt,)),
            "completion": [{"role": "assistant", "content": "Yes" if right else "No"}],
        }
        for prompt, right in zip(example.prompts, example.correct, strict=True)
    ]
    config = SFTConfig(per_device_train_batch_size=len(rows), **arguments)
    return SFTTrainer(
        model.adapted, config, train_dataset=Dataset.from_list(rows), processing_class=model.tokens.tokenizer
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--questions", type=int, default=20)
    parser.add_argument("--steps", type=int, default=3, help="how many are timed")
    parser.add_argument("--cpu-time", action="store_true", help="for one core that others share")
    parser.add_argument("--quick", action="store_true", help="two questions, to check that it runs")
    options = parser.parse_args()
    questions = 2 if options.quick else options.questions
    simulation = Arithmetic(students=1, answers=questions).simulate(0)
    bottleneck, summary = LanguageBottleneck(options.model), str(simulation.states["description"][0])
    (history,) = bottleneck.transcript(simulation.data).histories()
    prompts = [bottleneck.unfitted.decoder.prompt(summary, answer.question) for answer in history.answers]
    example, rates = Example(prompts, [answer.correct for answer in history.answers]), {}
    for trainer_of in (ours, stock):
        model = TrainableModel(options.model, dtype="float32", settings=DecoderTraining())
        stopwatch = Stopwatch(time.process_time if options.cpu_time else time.perf_counter)
        quiet = {
            "save_strategy": "no",
            "report_to": "none",
            "disable_tqdm": True,
            "dataloader_pin_memory": False,
        }
        with tempfile.TemporaryDirectory() as folder:
            shared = {"output_dir": folder, "max_steps": options.steps + 1, "activation_checkpointing": False}
            trainer = trainer_of(model, example, **model.placement, **quiet, **shared)
            trainer.remove_callback(PrinterCallback)
            trainer.add_callback(stopwatch)
            trainer.train()
        rates[f"{trainer_of.__name__}_questions_a_second"] = questions / np.median(np.diff(stopwatch.ends))
    packed, plain = rates.values()
    figures = rates | {"speed_up": packed / plain, "summary_tokens": model.count_tokens(summary)}
    print(json.dumps({"questions": questions} | {name: round(value, 2) for name, value in figures.items()}))


if __name__ == "__main__":
    main()

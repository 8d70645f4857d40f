"""Train a whole bottleneck on arithmetic students with no GPU, and score it with its controls.

    python experiments/bottleneck/cpu_recipe.py --out DIR [--quick]

1. decoder: learns to read true states, in many wordings.
2. warm: the encoder imitates the exact Bayes posterior, put into words.
3. short, grpo: a much shorter warm start, and GRPO from there.

Whichever encoder does better on validation students is saved as DIR/bottleneck. Only then are test students
scored; to try settings, add --develop, which scores other students in their place. Repeat a command to resume
it. After changing a stage's settings, delete its folder and those of the stages after it.
"""

import argparse
import json
import os
import subprocess
import sys
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import controls
import numpy as np
import wordings
from results import Exam, plot, show
from setting import exit_on_bad_input

import llm_bottleneck
from jaxkt.atomic import atomic_path
from jaxkt.evaluation.protocols import SEEN, Protocol
from jaxkt.simulation import Arithmetic, Simulation
from jaxkt.simulation.arithmetic_words import posterior_checklists
from llm_bottleneck import LanguageBottleneck
from llm_bottleneck.given import read_texts
from llm_bottleneck.training.checks import validations
from llm_bottleneck.training.folder import RunFolder

HERE = Path(__file__).resolve().parent
TARGETS, MOST_TARGETS = 20, 64


class Students(NamedTuple):
    """How many in each group. Every group has a seed of its own, so no student is in two."""

    decoder: int
    warm: int
    short: int
    grpo: int
    valid: int
    choice: int
    develop: int
    test: int


FULL = Students(decoder=1000, warm=1600, short=160, grpo=80, valid=32, choice=64, develop=100, test=500)
QUICK = Students(decoder=4, warm=4, short=2, grpo=2, valid=2, choice=2, develop=3, test=3)


@dataclass(frozen=True)
class Recipe:
    out: Path
    sizes: Students
    config: dict[str, dict[str, Any]]

    def group(self, name: str) -> Simulation:
        # A quick run must not show the test students of a full one.
        seed = 800 + Students._fields.index(name) + 100 * (self.sizes != FULL)
        return Arithmetic(students=getattr(self.sizes, name), answers=SEEN + MOST_TARGETS).simulate(seed)

    def exam(self, name: str) -> Exam:
        return Exam(self.group(name).data, Protocol("holdout", SEEN, TARGETS))

    def train(self) -> dict[str, LanguageBottleneck]:
        start = LanguageBottleneck(**self.config["bottleneck"], cache=self.out / "replies")
        described = self.group("decoder")
        valid = described.data.student < self.sizes.valid
        decoder = self._stage(
            "decoder",
            llm_bottleneck.train_decoder,
            start,
            described.data.take(~valid),
            valid=described.data.take(valid),
            teacher=wordings.for_training(described.true_states(), 0),
            **self.config["train-decoder"],
        )
        models, held_out = {}, self.group("valid").data
        for name in ("warm", "short"):
            settings = {"teacher": "arithmetic", "valid": held_out} | self.config["warm-start"]
            models[name] = self._stage(
                name, llm_bottleneck.warm_start, decoder, self.group(name).data, **settings
            )
        settings = {"valid": held_out} | self.config["train-encoder"]
        grpo = self._stage(
            "grpo", llm_bottleneck.train_encoder, models["short"], self.group("grpo").data, **settings
        )
        return models | {"grpo": grpo}

    def choose(self, models: Mapping[str, LanguageBottleneck]) -> str:
        exam, train = self.exam("choice"), self.group("warm").data
        fitted = {name: models[name].fit(train, None, 0) for name in ("warm", "grpo")}
        rows = exam.rows({name: exam.predictions(model) for name, model in fitted.items()})
        show(self.out, "choice_on_validation_students", rows)
        best = max(rows, key=lambda row: row["accuracy"])["model"]
        fitted[best].save(self.out / "bottleneck")
        return best

    def score(self, models: Mapping[str, LanguageBottleneck], best: str, group: str) -> None:
        exam, states, folder = self.exam(group), self.group(group).true_states(), self.out / group
        reader = replace(models[best], encoder=None)

        def decode(summaries: Any) -> np.ndarray:
            return exam.predictions(replace(reader, summaries=summaries).unfitted)

        written = {
            name: read_texts(model.summarize(exam.data, SEEN), "summaries") for name, model in models.items()
        }
        p = {
            "true states": decode(states),
            "true states, in wordings never seen": decode(wordings.never_seen(states, 0)),
            "the teacher's summaries": decode(
                posterior_checklists(exam.data.take(exam.data.position < SEEN))
            ),
            **{name: decode(summaries) for name, summaries in written.items()},
            "another student's summary": decode(controls.swapped(written[best])),
            "each operation's majority": controls.operation_majority(exam),
            **exam.references(),
        }
        longest = max(map(reader.backends["decoder"].count_tokens, written[best].values()))
        print(
            f"\nThe bottleneck is `{best}`, on {reader.model}. Its longest summary has {longest} tokens, "
            "and its teacher is the exact Bayes posterior in words. "
            f"It is scored on {exam.data.n_students} {group} students, "
            f"with {SEEN} answers seen and {TARGETS} targets each."
        )
        show(folder, "accuracy", exam.rows(p, "predicted_from"))
        pairs = [(best, "each operation's majority"), ("grpo", "short"), (best, "another student's summary")]
        pairs += [("another student's summary", "majority class"), (best, "Bayes ceiling")]
        show(folder, "differences", [exam.gap(p, *pair) for pair in pairs])
        show(folder, "editing_one_sentence", controls.edit_effects(exam, written[best], p[best], decode))
        samples = zip(written[best].values(), states["description"][:5], strict=False)
        show(folder, "samples", [{"summary": summary, "true_state": state} for summary, state in samples])

    def show_training(self) -> None:
        curve = validations(RunFolder(self.out / "grpo").read_log())
        show(self.out, "grpo_curve", curve)
        plot(self.out, "grpo_curve", curve, "step", "valid_accuracy")
        show(
            self.out,
            "training_time",
            [{"stage": name, "minutes": s / 60} for name, s in self._seconds().items()],
        )

    def _stage(self, name: str, train: Callable[..., Any], start: Any, data: Any, **settings: Any) -> Any:
        finished, began = RunFolder(self.out / name).finished, time.perf_counter()
        earlier = self._seconds().get(name, 0) if (self.out / name).exists() else 0
        try:
            return train(start, data, self.out / name, **settings).model
        finally:
            if not finished:
                seconds = self._seconds() | {name: earlier + time.perf_counter() - began}
                with atomic_path(self.out / "seconds.json") as scratch:
                    scratch.write_text(json.dumps(seconds))

    def _seconds(self) -> dict[str, float]:
        path = self.out / "seconds.json"
        return json.loads(path.read_bytes()) if path.exists() else {}


def run_beside(out: Path, model: str, quick: bool) -> None:
    """The speed of a decoder step, and a bottleneck on real students."""
    small = ["--model", model, *["--quick"] * quick]
    print("\n## Speed of a decoder step\n", flush=True)
    subprocess.run([sys.executable, HERE.parent / "benchmarks" / "decoder_training.py", *small], check=True)
    answers = Path(os.environ.get("JAXKT_DATA", ""), "dbe_kt22", "responses.csv.gz")
    if not answers.is_file():
        print("\nDBE-KT22 is left out. Set JAXKT_DATA to the folder that holds dbe_kt22.")
        return
    data = ["--data", answers, "--read", "text_column=question_rich_text", "--seen", "10", "--targets", "8"]
    data += ["--students", "100", "--train-students", "100", "--steps", "5"]
    subprocess.run(
        [sys.executable, HERE / "run.py", "trained", *data, "--out", out / "dbe_kt22", *small], check=True
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--config", default="cpu", help="a preset, or a TOML file like it")
    parser.add_argument("--model", help="in place of the configuration's")
    parser.add_argument("--quick", action="store_true", help="a few students, to check that everything runs")
    parser.add_argument("--develop", action="store_true", help="leave the test students unseen")
    options = parser.parse_args()
    config = llm_bottleneck.read_config(options.config)
    if options.model:
        config["bottleneck"]["model"] = options.model
    if options.quick:
        config["train-encoder"] |= {"steps": 1, "batch": 1, "group": 2}
    recipe = Recipe(options.out, QUICK if options.quick else FULL, config)
    models = recipe.train()
    recipe.show_training()
    recipe.score(models, recipe.choose(models), "develop" if options.develop else "test")
    if not options.develop:
        run_beside(options.out, models["warm"].model, options.quick)


if __name__ == "__main__":
    exit_on_bad_input(main)

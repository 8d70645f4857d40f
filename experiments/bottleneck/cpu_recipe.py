"""Train a whole bottleneck on arithmetic students with no GPU, and score it with its controls.

    python experiments/bottleneck/cpu_recipe.py --out DIR [--quick]

1. decoder: learns to read true states, in many wordings.
2. warm: meanwhile, the encoder imitates the exact Bayes posterior, put into words. The two are saved as
   DIR/bottleneck.
3. grpo: GRPO sets out from an early checkpoint of the warm start.

To try settings, add --develop, which scores other students than the test's. Repeat a command to resume it.
After changing a stage's settings, delete its folder and those of the stages after it.
"""

import argparse
import json
import multiprocessing
import os
import subprocess
import sys
import time
from collections.abc import Callable, Mapping
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

from recipe_scores import Scores
from recipe_stages import FULL, QUICK, Recipe
from results import plot, show
from setting import exit_on_bad_input

import llm_bottleneck
from jaxkt.atomic import atomic_path
from llm_bottleneck.training.checks import validations
from llm_bottleneck.training.folder import RunFolder

HERE = Path(__file__).resolve().parent
WORKERS = 2


def run_once(out: Path, name: str, job: Callable[[], None]) -> None:
    """A job that has finished leaves its times in the folder `name`, and is not run again."""
    if (out / name / "seconds.json").exists():
        return
    began = time.perf_counter(), time.process_time()
    job()
    with atomic_path(out / name / "seconds.json") as scratch:
        scratch.write_text(
            json.dumps({"clock": time.perf_counter() - began[0], "cpu": time.process_time() - began[1]})
        )


def side_by_side(out: Path, *rounds: Mapping[str, Callable[[], None]]) -> None:
    """A small model makes poor use of a second thread, so each job gets its own share of the cores."""
    os.environ.setdefault("OMP_NUM_THREADS", str(max((os.cpu_count() or 1) // WORKERS, 1)))
    # Otherwise glibc returns each large tensor to the system, and the page faults take a fifth of the time.
    os.environ.setdefault("MALLOC_MMAP_THRESHOLD_", "1000000000")
    os.environ.setdefault("MALLOC_TRIM_THRESHOLD_", "4000000000")
    with ProcessPoolExecutor(WORKERS, multiprocessing.get_context("spawn")) as pool:
        for jobs in rounds:
            list(pool.map(partial(run_once, out), jobs, jobs.values()))


def show_training(out: Path) -> None:
    curve = validations(RunFolder(out / "grpo").read_log())
    show(out, "grpo_curve", curve)
    plot(out, "grpo_curve", curve, "step", "valid_accuracy")
    times = {
        stage: json.loads((out / stage / "seconds.json").read_bytes())
        for stage in ("decoder", "warm", "grpo")
    }
    rows = [
        {"stage": stage, **{f"{kind}_minutes": s / 60 for kind, s in own.items()}}
        for stage, own in times.items()
    ]
    show(out, "training_time", rows)


def run_beside(out: Path, model: str, quick: bool) -> None:
    """The speed of a decoder step, and a bottleneck on real students."""
    small = ["--model", model, *["--quick"] * quick]
    print("\n## Speed of a decoder step\n", flush=True)
    subprocess.run([sys.executable, HERE.parent / "benchmarks" / "decoder_training.py", *small], check=True)
    answers = Path(os.environ.get("JAXKT_DATA", ""), "dbe_kt22", "responses.csv.gz")
    if not answers.is_file():
        print("\nDBE-KT22 is left out. Set JAXKT_DATA to the folder that holds dbe_kt22.")
        return
    data = ["--data", answers, "--read", "text_column=question_rich_text", "--seen", "6", "--targets", "4"]
    data += ["--students", "100", "--train-students", "60", "--steps", "2", "--set", "budget=64"]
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
    recipe = Recipe(options.out.resolve(), QUICK if options.quick else FULL, config)
    scores = Scores(recipe, "develop" if options.develop else "test")
    side_by_side(
        recipe.out,
        {"decoder": recipe.train_decoder, "warm": recipe.warm_start},
        {"bottleneck": recipe.save, "grpo": recipe.train_encoder} | scores.jobs("warm", "states", "early"),
        scores.jobs("grpo", "controls"),
    )
    show_training(recipe.out)
    scores.show()
    if not options.develop:
        run_beside(recipe.out, config["bottleneck"]["model"], options.quick)


if __name__ == "__main__":
    exit_on_bad_input(main)

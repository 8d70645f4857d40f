"""The experiments of Berthon and van der Schaar (2025). Each prints its tables, and writes them and any plot.

python experiments/bottleneck/run.py NAME [NAME ...] --out DIR [--model NAME] [--data FILE] [--quick]
"""

import argparse
from pathlib import Path

import ablations
import comparisons
import diagnosis
import steering
from setting import Setting, exit_on_bad_input

EXPERIMENTS = {
    experiment.__name__.replace("_", "-"): experiment
    for experiment in (
        *(comparisons.comparison, comparisons.efficiency, comparisons.cost, comparisons.trained),
        *(
            ablations.oracle,
            ablations.length,
            ablations.pairs,
            ablations.constructs,
            ablations.misconceptions,
        ),
        *(steering.steer_reward, steering.steer_notes, steering.steer_missing),
        *(diagnosis.checkpoints, diagnosis.profile, diagnosis.next_question),
    )
}


def main() -> None:
    listed = "\n".join(f"  {name}: {one.__doc__.splitlines()[0]}" for name, one in EXPERIMENTS.items())
    parser = argparse.ArgumentParser(
        description=__doc__, epilog=listed, formatter_class=argparse.RawTextHelpFormatter
    )
    add, repeated = parser.add_argument, {"action": "append", "default": [], "metavar": "KEY=VALUE"}
    add("names", nargs="+", choices=EXPERIMENTS, metavar="NAME")
    add("--out", type=Path, required=True)
    add("--model", help="a language model, or the folder of a trained bottleneck")
    add("--set", **repeated, help="a setting of lbm and direct, such as endpoint=URL")
    add("--data", type=Path, help="your own answers; by default, arithmetic students")
    add("--read", **repeated, help="an option of jaxkt.read, such as item_text=FILE")
    add("--seen", type=int, default=50)
    add("--targets", type=int, default=4)
    add("--students", type=int, default=200, help="how many test students to score")
    add("--baselines", nargs="+", help="in place of the experiment's own")
    add("--models", nargs="+", default=[], help="language models to compare")
    add("--config", help="settings of training: a preset or a TOML file")
    add("--train-students", type=int, default=800, help="how many a language model is trained on")
    add("--steps", type=int, help="of GRPO; by default, its epochs decide")
    add("--judge", **repeated, help="a setting of the judge, such as model=NAME")
    add("--seed", type=int, default=0)
    add("--quick", action="store_true", help="a few students, to check that everything runs")
    setting = Setting(parser.parse_args())
    for name in setting.options.names:
        EXPERIMENTS[name](setting)


if __name__ == "__main__":
    exit_on_bad_input(main)

"""Each model and feature on logs of unusual shapes. Every cell is a first call, in a process for each row.

    python experiments/benchmarks/shapes.py [--shapes NAME ...] [--models NAME ...] [--scale 0.1]

Models that train by minibatches get one epoch.
"""

import argparse
import json
import resource
import sys
import tempfile
import warnings

import numpy as np
from harness import figures, print_header, print_row, timed

import jaxkt

# Students, answers for each, skills and items.
SHAPES = {
    "usual": (3000, 100, 50, 10_000),
    "one-history": (1, 300_000, 50, 10_000),
    "million-short": (1_000_000, 2, 5, 10_000),
    "5000-skills": (3000, 100, 5000, 10_000),
    "200000-items": (6000, 100, 50, 200_000),
}
MODELS = ["bkt", "irt", "elo", "kalman", "lens"]
FEATURES = ["fit", "predict", "evaluate", "mastery", "parameters", "save, load", "next item", "cohort"]
ASKED = 100  # students, for mastery


def log(students, answers, skills, items):
    rng, student = np.random.default_rng(0), np.repeat(np.arange(students), answers)
    # Runs of ten answers stay within a skill, as in a tutor.
    skill = np.repeat(rng.integers(skills, size=len(student) // 10 + 1), 10)[: len(student)]
    item = skill + skills * rng.integers(items // skills, size=len(student))
    logit = rng.normal(size=students)[student] - rng.normal(size=items)[item]
    return jaxkt.from_arrays(
        student=student, item=item, skill=skill, correct=rng.logistic(size=len(item)) < logit
    )


def measure(model, shape, scale):
    from jaxkt.api.registry import find

    students, answers, *bank = SHAPES[shape]
    data = log(*((round(students * scale), answers) if students > 1 else (1, round(answers * scale))), *bank)
    settings = {"max_epochs": 1} if hasattr(find(model), "max_epochs") else {}
    fitted, (seconds,) = timed(lambda: jaxkt.fit(model, data, progress=False, **settings))
    found = {"fit": seconds}
    with tempfile.TemporaryDirectory() as folder:
        features = [
            lambda: fitted.predict(data),
            lambda: jaxkt.evaluate(fitted, data),
            lambda: fitted.mastery(data.take(data.student < ASKED)),
            fitted.parameters,
            lambda: (fitted.save(folder), jaxkt.load(folder)),
            lambda: fitted.start().update(data.bank.items.ids[0], True).next_item(),
            lambda: fitted.cohort(data),
        ]
        for name, feature in zip(FEATURES[1:], features, strict=True):
            try:
                found[name] = timed(feature)[1][0]
            except jaxkt.InputError:
                found[name] = None
    return found | {"megabytes": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--shapes", nargs="+", choices=SHAPES, default=list(SHAPES))
    parser.add_argument("--models", nargs="+", default=MODELS)
    parser.add_argument("--scale", type=float, default=1.0, help="of the number of answers")
    options = parser.parse_args()
    print_header("Shape", "Model", *(name.capitalize() for name in FEATURES), "Peak MB")
    for shape in options.shapes:
        for model in options.models:
            own = figures(sys.executable, __file__, {"model": model, "shape": shape, "scale": options.scale})
            seconds = ("refused" if own[name] is None else f"{own[name]:.1f}" for name in FEATURES)
            print_row(shape, f"`{model}`", *seconds, own["megabytes"])


if __name__ == "__main__":
    warnings.simplefilter("ignore", jaxkt.FitWarning)
    print(json.dumps(measure(**json.loads(sys.argv[1])))) if sys.argv[-1].startswith("{") else main()

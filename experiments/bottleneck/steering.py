"""Steering a bottleneck by its reward and by teachers' notes."""

import random
from dataclasses import replace
from typing import Any

import numpy as np
from setting import Setting

import llm_bottleneck
from jaxkt.simulation.arithmetic.rules import OPERATIONS
from llm_bottleneck.encoders.given import read_texts
from llm_bottleneck.judges.states import read_true_states
from llm_bottleneck.training.folder import RunFolder


def steer_reward(setting: Setting) -> None:
    """How soon a reward makes summaries name a misconception."""
    start = setting.language_model(instruction="Name the student's misconceptions.")
    _trained(setting, start, "steer_reward", rewards={"accuracy": 1, "mention": 1})
    names = {"step": "step", "rewards/mention/mean": "mentions", "rewards/accuracy/mean": "accuracy"}
    log = RunFolder(setting.options.out / "steer_reward").read_log()
    rows = [{ours: row[theirs] for theirs, ours in names.items()} for row in log if "reward" in row]
    setting.show("steer_reward", rows, "step", "mentions")


def steer_notes(setting: Setting) -> None:
    """GRPO with two true misconceptions noted in the history, in the summary or nowhere; tested without."""
    rng = random.Random(setting.options.seed)
    notes = {
        student: " ".join(rng.sample(state.misconceptions, min(2, len(state.misconceptions))))
        for student, state in read_true_states(setting.states).items()
    }
    places = {"no notes": {}, "history": {"history_notes": notes}, "summary": {"summary_notes": notes}}
    p = {
        place: setting.exam.predictions(
            _trained(setting, setting.language_model(**noted), f"steer_notes/{place}")
        )
        for place, noted in places.items()
    }
    setting.show("steer_notes", setting.exam.rows(p, "notes"))
    setting.show("steer_notes_differences", [setting.exam.gap(p, place, "no notes") for place in [*p][1:]])


def steer_missing(setting: Setting) -> None:
    """Hide one construct from the history, and then tell the decoder of it in a note."""
    exam, states, runs = setting.exam, read_true_states(setting.states), {"without": [], "with": []}
    data, bank = exam.data, exam.data.bank
    skill = np.array(bank.skills.texts)[bank.combination_skills[data.combination, 0]]
    for hidden in OPERATIONS:
        shown = data.take((data.position < exam.rule.seen) & (skill != hidden))
        blank = dict.fromkeys(states, "")
        summaries = blank | read_texts(setting.language_model().summarize(shown), "summaries")
        notes = {
            student: f"The student has {'' if state.mastered[hidden] else 'not '}mastered {hidden}."
            for student, state in states.items()
        }
        for name, own in ("without", None), ("with", notes):
            runs[name].append(
                exam.predictions(replace(setting.oracle(summaries), summary_notes=own).unfitted)
            )
    # Each metric is the mean over the four constructs.
    setting.show("steer_missing", exam.rows({name: np.array(p) for name, p in runs.items()}, "note"))


def _trained(setting: Setting, start: Any, folder: str, **changes: Any) -> Any:
    settings = llm_bottleneck.read_config(setting.options.config)["train-encoder"]
    settings |= {"seen": setting.rule.seen, "seed": setting.options.seed, "steps": setting.options.steps}
    settings |= setting.size({}, {"steps": 2, "batch": 1, "group": 2, "targets": 2}) | changes
    students = setting.some(setting.train, setting.size(setting.options.train_students, 4))
    return llm_bottleneck.train_encoder(start, students, setting.options.out / folder, **settings)

"""What summaries say about a student, and what to ask them next."""

from dataclasses import replace

import numpy as np
import polars as pl
from results import Exam
from scipy.special import entr
from setting import Setting

import llm_bottleneck
from jaxkt.cli.model_options import parse_settings
from jaxkt.data.responses import Responses
from jaxkt.errors import InputError
from llm_bottleneck.training.checks import validations
from llm_bottleneck.training.folder import RunFolder


def checkpoints(setting: Setting) -> None:
    """Judge the summaries of each checkpoint in the GRPO run --model; by the rubric too, given --judge."""
    if not setting.options.model or not (run := RunFolder(setting.options.model)).finished:
        raise InputError("Give the folder of a finished train-encoder run as --model.")
    rows = []
    for step in (row["step"] for row in validations(run.read_log())):
        model = setting.language_model(encoder=str(run.adapter_at(step)))
        summaries = model.summarize(setting.exam.data, setting.rule.seen)
        tables = {
            "": llm_bottleneck.state_distance(model, summaries, setting.states, questions=setting.size(40, 4))
        }
        if setting.options.judge:
            marks = llm_bottleneck.judge(summaries, setting.states, **parse_settings(setting.options.judge))
            tables["model-labelled "] = marks
        means = {
            label + one.name: one.mean()
            for label, table in tables.items()
            for one in table
            if one.dtype.is_float()
        }
        rows.append({"step": step, **means})
    setting.show("checkpoints", rows, "step", "true_distance")


def profile(setting: Setting) -> None:
    """One student's NCDM profile beside their summary."""
    data, seen = setting.exam.data, setting.rule.seen
    own = data.take((data.student == data.student[0]) & (data.position < seen))
    (name, *_) = setting.options.baselines or ["ncdm"]
    setting.show("profile", setting.fitted(name).mastery(own).drop("student").to_dicts())
    words = setting.language_model().summarize(own)
    if not setting.options.data:
        words = words.join(setting.states.select("student", true_state=pl.col("description")), on="student")
    setting.show("profile_in_words", words.to_dicts())


def next_question(setting: Setting) -> None:
    """Ask next whatever the decoder is least sure of, against asking in the recorded order.

    Questions come from each student's first --seen, so every answer is a real one. Only the pair of
    question and summary decides the choice. The targets are the same throughout.
    """
    exam, model = setting.exam, setting.language_model().unfitted
    data, rounds = exam.data, setting.size(10, 2)
    pool, a_round = data.position < exam.rule.seen, max(exam.rule.seen // (2 * rounds), 1)
    chosen, rows = data.position < a_round, []
    for count in range(a_round, min(a_round * rounds, exam.rule.seen) + 1, a_round):
        if count > a_round:
            unasked = pool & ~chosen
            p = model.probabilities(*_asked_after(data, chosen, unasked))
            doubt = np.full(len(data), -1.0)
            doubt[unasked] = entr(p) + entr(1 - p)
            for start, length in zip(data.starts, data.lengths, strict=True):
                chosen[start + np.argsort(-doubt[start : start + length], kind="stable")[:a_round]] = True
        for name, shown in ("least sure", chosen), ("recorded order", data.position < count):
            shorter = Exam(data.take(shown | exam.asked), replace(exam.rule, seen=count))
            rows += [{"answers": count} | row for row in shorter.rows({name: shorter.predictions(model)})]
    setting.show("next_question", rows, "answers", "accuracy")


def _asked_after(data: Responses, shown: np.ndarray, asked: np.ndarray) -> tuple[Responses, Responses]:
    """A history and targets, placed so that all of the history comes first."""
    targets = data.take(asked).without_outcomes()
    return data.take(shown), replace(targets, step=targets.step + data.step.max() + 1)

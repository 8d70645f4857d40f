"""A bottleneck beside other models."""

import time
from dataclasses import replace

import numpy as np
from results import Exam
from setting import Setting

import llm_bottleneck

PAPERS_BASELINES = ["dkt", "dkvmn", "sakt", "akt", "deep-irt", "saint", "simplekt", "qikt", "gkt"]
PAPERS_BASELINES += ["irt", "mirt", "dina", "kancd", "ncdm"]
MARGIN = 0.02


def comparison(setting: Setting) -> None:
    """The baselines, Direct and the ceiling; and whether the bottleneck is within 0.02 of Direct."""
    exam = setting.exam
    p = setting.predictions(_with_language_models(setting, setting.baselines(PAPERS_BASELINES)))
    setting.show("comparison", exam.rows(p | exam.references()))
    # The null hypothesis is that the bottleneck is worse by the margin or more.
    resampled = exam.accuracy_gaps(p["lbm"], p["direct"])[1:]
    p_value = (1 + np.sum(resampled <= -MARGIN)) / (1 + len(resampled))
    verdict = {"margin": MARGIN, "p_value": float(p_value), "non_inferior": bool(p_value < 0.05)}
    setting.show("non_inferiority", [exam.gap(p, "lbm", "direct") | verdict])


def cost(setting: Setting) -> None:
    """Seconds and tokens to fit and to predict, with the cache off."""
    rows = []
    for name, model in _with_language_models(
        setting, setting.baselines(["akt", "kancd"]), cache="off"
    ).items():
        began = time.perf_counter()
        fitted, ready = setting.fitted(model), time.perf_counter()
        setting.exam.predictions(fitted)
        seconds = {"fit_seconds": ready - began, "predict_seconds": time.perf_counter() - ready}
        usage = getattr(fitted, "usage", {})
        tokens = {key: usage.get(key) for key in ("requests", "prompt_tokens", "reply_tokens")}
        rows.append({"model": name, **seconds, **tokens})
    setting.show("cost", rows)


def efficiency(setting: Setting) -> None:
    """Accuracy against all the answers that a model has been given. Every row has the same targets."""
    rows, full = [], setting.exam
    for seen in sorted({min(count, full.rule.seen) for count in setting.size([5, 10, 20, 50], [2, 4])}):
        exam = Exam(
            full.data.take(full.data.position >= full.rule.seen - seen), replace(full.rule, seen=seen)
        )
        models = {("lbm", 1): setting.language_model().unfitted}
        for count in setting.size([10, 100, 1000], [10]):
            train = setting.some(setting.train, count)
            for name in setting.baselines(["akt", "kancd"]):
                models[name, train.n_students] = setting.fitted(name, train.take(train.position < seen))
        for (name, students), fitted in models.items():
            (row,) = exam.rows({f"{name}, {students} student(s)": exam.predictions(fitted)})
            rows.append(row | {"seen": seen, "answers_given": seen * students})
    setting.show("efficiency", rows, "answers_given", "accuracy", log=True)


def trained(setting: Setting) -> None:
    """A bottleneck taught by the first baseline's belief in words, beside the baselines."""
    names, exam, out = setting.baselines(["kalman", "akt"]), setting.exam, setting.options.out
    fitted = {name: setting.fitted(name) for name in names}
    config, teacher = llm_bottleneck.read_config(setting.options.config or "cpu"), fitted[names[0]]
    students = setting.some(setting.train, setting.size(setting.options.train_students, 4))
    shared = {"seen": exam.rule.seen, "targets": exam.rule.targets} | setting.size({}, {"steps": 1})
    model = setting.language_model(constructs=True)
    if setting.options.quick:
        model = replace(model, budget=24)  # room for one sentence of a belief
    for name, train, own in [
        ("train-decoder", llm_bottleneck.train_decoder, {"teacher": teacher, "hints": 0}),
        ("warm-start", llm_bottleneck.warm_start, {"teacher": teacher}),
        ("train-encoder", llm_bottleneck.train_encoder, {"steps": setting.options.steps}),
    ]:
        model = train(model, students, out / name, **config[name] | own | shared)
    p = {name: exam.predictions(one) for name, one in (fitted | {"lbm": model}).items()} | exam.references()
    setting.show("trained", exam.rows(p))
    setting.show("trained_differences", [exam.gap(p, "lbm", other) for other in p if other != "lbm"])


def _with_language_models(setting: Setting, baselines: list[str], **changes: str) -> dict[str, object]:
    language_models = {name: setting.language_model(name, **changes) for name in ("lbm", "direct")}
    return {name: name for name in baselines} | language_models

"""Items that training never met, predicted from their text, on DBE-KT22. It needs the `llm` extra.

    JAXKT_DATA=... python experiments/lens/unseen_items.py --out DIR [--quick]

The items fall into five folds. For each, a model is fitted to the training students' answers to the other
items. Then it predicts the test students' answers to the held-out ones, from all of their earlier answers.
"""

import os
import re
from pathlib import Path

import numpy as np
import paper
import polars as pl

import jaxkt
from jaxkt.evaluation.metrics import log_losses

EMBEDDER = "sentence-transformers/all-MiniLM-L6-v2"


def embedded(texts):
    import torch
    from transformers import AutoModel, AutoTokenizer

    tokenizer, model = AutoTokenizer.from_pretrained(EMBEDDER), AutoModel.from_pretrained(EMBEDDER)
    with torch.inference_mode():
        tokens = (tokenizer(text, truncation=True, max_length=256, return_tensors="pt") for text in texts)
        return [model(**each).last_hidden_state[0].mean(dim=0).numpy() for each in tokens]


def features_of(folder):
    """The embedding of each question's text with its options. The experts' ratings are not used."""
    options = (
        pl.read_csv(folder / "Question_Choices.csv")
        .group_by("question_id")
        .agg(pl.col("choice_text").str.join("; "))
    )
    questions = pl.read_csv(folder / "Questions.csv").join(options, left_on="id", right_on="question_id")
    texts = (
        re.sub("<[^>]*>", " ", f"{text} {choices}")
        for text, choices in questions.select("question_text", "choice_text").rows()
    )
    return dict(zip(questions["id"], embedded(texts), strict=True))


def held_out_predictions(model, data, fold_of, folds):
    train, test = data.published_split()
    p = np.full(len(test), np.nan)
    for fold in range(folds):
        fitted = jaxkt.fit(model, train.take(fold_of[train.item] != fold), progress=False)
        held = fold_of[test.item] == fold
        p[held] = fitted.probabilities(None, test)[held]
    return test, p


def gain_from_text(plain, features, quick):
    """The scores without and with the features, and the gain in log-loss with its 95% interval."""
    rng, row, losses = np.random.default_rng(0), {}, []
    fold_of = rng.permutation(len(plain.bank.items)) % 5
    model, folds = (jaxkt.LENS(max_epochs=1), 1) if quick else (jaxkt.LENS(), 5)
    for label, data in {"plain": plain, "text": jaxkt.read(plain, item_features=features)}.items():
        test, p = held_out_predictions(model, data, fold_of, folds)
        answers, p = test.take(~np.isnan(p)), p[~np.isnan(p)]
        scores = jaxkt.compare([], answers, answers, predictions={label: p[answers.source_order]})
        row |= {f"{label}_{name}": scores[name][0] for name in ("auc", "log_loss")}
        _, item = np.unique(answers.item, return_inverse=True)
        losses.append(np.bincount(item, log_losses(answers.correct, p)))
    # What varies from one bank to the next is the items, so the interval resamples those.
    gains, counts = losses[0] - losses[1], np.bincount(item)
    picks = rng.integers(len(gains), size=(2000, len(gains)))
    lower, upper = np.quantile(gains[picks].sum(axis=1) / counts[picks].sum(axis=1), [0.025, 0.975])
    return row | {"gain": gains.sum() / counts.sum(), "gain_lower": lower, "gain_upper": upper}


def main(arguments=None):
    options = paper.options_of(__doc__, arguments)
    folder = Path(os.environ["JAXKT_DATA"]) / "dbe_kt22"
    features, rows = features_of(folder), []
    for skills in (False, True):
        plain = jaxkt.read(folder / "responses.csv.gz", companions=skills)
        rows.append({"skills": skills, **gain_from_text(plain, features, options.quick)})
        print(rows[-1], flush=True)
    pl.DataFrame(rows).write_csv(options.out / "unseen_items.csv")


if __name__ == "__main__":
    main()

"""Each network against a NumPy loop in float64, with random weights and one answer at a time."""

from types import SimpleNamespace

import numpy as np
import pytest
from scipy.special import logit, softmax

import jaxkt
from jaxkt.api.factory import build
from jaxkt.api.filter_model import FilterModel
from jaxkt.batching.host_space import first_point
from jaxkt.fitting.minibatch import fit as minibatch_fit
from jaxkt.fitting.result import FitResult
from tests.helpers import answers_of, fit, learners, raw_parameters, sigmoid, table

pytestmark = pytest.mark.slow
DATA, WIDTH, WINDOW = learners(students=3, answers=17), 6, 8


def untrained(model, monkeypatch, data=DATA):
    def at_random(context, problem):
        return FitResult(first_point(problem.space, 0, jitter=0.5), "none", 0, True)

    monkeypatch.setattr(minibatch_fit, "fit_by_minibatches", at_random)
    return FilterModel(model).fit(data, None, 0)


class Weights(dict):
    def linear(self, name, x):
        return x @ self[f"network.{name}kernel"] + self.get(f"network.{name}bias", 0)

    def feed(self, name, x):
        return self.linear(f"{name}output.", relu(self.linear(f"{name}hidden.", x)))

    def lstm(self, name, state, x):
        i, f, g, o = np.split(self.linear(f"{name}dense_i.", x) + self.linear(f"{name}dense_h.", state[1]), 4)
        cell = sigmoid(f) * state[0] + sigmoid(i) * np.tanh(g)
        return cell, sigmoid(o) * np.tanh(cell)

    def erase_add(self, name, memory, weights, value):
        erase, add = np.split(self.linear(f"{name}gates.", value), 2, axis=-1)
        return memory * (1 - weights[:, None] * sigmoid(erase)) + weights[:, None] * np.tanh(add)

    def norm(self, name, x):
        scale, bias = self[f"network.{name}scale"], self[f"network.{name}bias"]
        return (x - x.mean()) / np.sqrt(x.var() + 1e-6) * scale + bias

    def block(self, name, queries, keys, values, own):
        """With `own`, each place sees itself too."""
        inner, outputs = f"{name}.attention.", []
        key = "key." if f"network.{inner}key.kernel" in self else "query."
        for t, query in enumerate(queries):
            seen, mixed = t + own, np.zeros((2, WIDTH // 2))
            for head in range(2 if seen else 0):
                q, k, v = (
                    np.split(self.linear(inner + part, np.array(x)), 2, axis=-1)[head]
                    for part, x in (("query.", query), (key, keys[:seen]), ("value.", values[:seen]))
                )
                scores = k @ q / np.sqrt(len(q))
                if f"network.{inner}log_rate" in self:
                    distance = [(t - s) * softmax(scores)[s + 1 :].sum() for s in range(seen)]
                    scores -= (
                        np.exp(self[f"network.{inner}log_rate"][head])
                        * [0.5, 0.02][head]
                        * np.array(distance)
                    )
                mixed[head] = softmax(scores) @ v
            x = self.norm(f"{name}.after_attention.", query + self.linear(f"{inner}output.", mixed.ravel()))
            if f"network.{name}.after_network.scale" in self:
                x = self.norm(f"{name}.after_network.", x + self.feed(f"{name}.network.", x))
            outputs.append(x)
        return outputs


def relu(x):
    return np.maximum(x, 0)


def mean(table, answer):
    return table[answer.skills].mean(axis=0)


def dkt(w, answers):
    state = np.zeros((2, WIDTH))
    for a in answers:
        yield mean(w["readout"], a) @ state[1] + mean(w["bias"], a)
        state = w.lstm("", state, mean(w["interaction"], a)[a.correct])


def dkvmn(w, answers):
    memory = w["memory"]
    for a in answers:
        k = mean(w["skill"], a)
        address = softmax(w.linear("keys.", k))
        (out,) = w.linear("output.", np.tanh(w.linear("summary.", np.append(address @ memory, k))))
        yield 3 * np.tanh(out) - np.tanh(w["difficulty"] @ k) if "difficulty" in w else out
        memory = w.erase_add("write.", memory, address, mean(w["interaction"], a)[a.correct])


def qikt(w, answers):
    items, skills = np.zeros((2, 2, WIDTH))
    for a in answers:
        kc, readouts = mean(w["skill"], a), w["skill_readouts"][a.skills]
        z = np.append(w["item"][a.item], kc)
        alpha = (w["shared_readout"] + w["item_readout"][a.item]) @ relu(w.linear("acquisition.", items[1]))
        beta = sigmoid(readouts[:, 0] @ np.append(relu(w.linear("mastery.", skills[1])), 1)).mean()
        zeta = sigmoid(
            readouts[:, 1] @ np.append(relu(w.linear("solving.", np.append(z, skills[1]))), 1)
        ).mean()
        yield alpha + w["item_bias"][a.item] + logit(beta) + logit(zeta)
        items = w.lstm("items.", items, np.append(z * (1 - a.correct), z * a.correct))
        skills = w.lstm("skills.", skills, np.append(kc * (1 - a.correct), kc * a.correct))


def gkt(w, answers):
    h = np.zeros((len(w["nodes"]), WIDTH))
    for a in answers:
        yield w.linear("output.", mean(h, a))[0] + mean(w["bias"], a)
        u = np.append(mean(h, a), mean(w["interaction"], a)[a.correct])
        hidden = np.split(relu(w.linear("sender.", u) + w.linear("receiver.", h) + w["nodes"]), 2, axis=1)
        edges, second = mean(w["_graph"], a), np.split(w["network.message.kernel"], 2)
        m = sum(edges[:, [way]] * (hidden[way] @ second[way]) for way in (0, 1))
        m[a.skills] = w.feed("own.", u)
        x = np.split(w.linear("cell.dense_i.", w.erase_add("filter.", m, w["erasing"], m)), 3, axis=1)
        old = np.split(w.linear("cell.dense_h.", h), 3, axis=1)
        reset, keep = sigmoid(x[0] + old[0]), sigmoid(x[1] + old[1])
        h = keep * h + (1 - keep) * np.tanh(x[2] + reset * old[2])


def diagnosis(w, answers):
    student = np.zeros(w["readouts"].shape[1] if "readouts" in w else len(w["skill_difficulty"]))
    variance = np.full(len(student), w["student_variance"])

    def respond(student, a):
        if "readouts" in w:
            mastery, hard = (w["readouts"] * [student, w["item"][a.item]]) @ w["skill"][a.skills].T
        else:
            mastery, hard = (
                student[a.skills],
                w["item_difficulty"][[w["cells"].index([k, a.item]) for k in a.skills]],
            )
        gaps = sigmoid(mastery) - sigmoid(hard + w["skill_difficulty"][a.skills])
        x = sigmoid(w["discrimination"][a.item]) * gaps @ abs(w["first_layer"][a.skills]) + w["first_bias"]
        for layer in ("hidden", "last"):
            x = np.tanh(x) @ abs(w[f"network.{layer}.kernel"]) + w[f"network.{layer}.bias"]
        return x[0]

    for a in answers:
        yield respond(student, a)
        p, nudges = sigmoid(respond(student, a)), 1e-6 * np.eye(len(student))
        slope = np.array([respond(student + h, a) - respond(student - h, a) for h in nudges]) / 2e-6
        covariance = np.linalg.inv(np.diag(1 / variance) + p * (1 - p) * np.outer(slope, slope))
        student, variance = student + covariance @ slope * (a.correct - p), covariance.diagonal()


def sakt(w, answers):
    y = [mean(w["interaction"], a)[a.correct] + w["position"][t] for t, a in enumerate(answers)]
    for n in range(2):
        y = w.block(f"blocks.{n}", [mean(w["skill"], a) for a in answers], y, y, own=False)
    return w.linear("output.", y[-1])[0]


def saint(w, answers):
    x = [w["item"][a.item] + mean(w["skill"], a) + w["position"][t] for t, a in enumerate(answers)]
    y = w["outcome"][[0, *(a.correct + 1 for a in answers[:-1])]] + w["position"][: len(answers)]
    for n in range(2):
        x = w.block(f"encoder.{n}", x, x, x, own=True)
    for n in range(2):
        y = w.block(f"across.{n}", np.add(w.block(f"decoder.{n}", y, y, y, own=True), x), x, x, own=True)
    return w.linear("output.", y[-1])[0]


def akt(w, answers):
    skill, outcome = np.array([mean(w["skill"], a) for a in answers]), [a.correct for a in answers]
    difficulty = w["difficulty"][[a.item for a in answers]]
    x = skill + difficulty * np.array([w["variation"] + mean(w["skill_variation"], a) for a in answers])
    if simple := "outcome_variation" not in w:
        angles = np.arange(len(x))[:, None] / 10_000 ** (np.arange(0, WIDTH, 2) / WIDTH)
        position = np.stack([np.sin(angles), np.cos(angles)], axis=-1).reshape(x.shape)
        h, y = x + position, skill + w["outcome"][outcome] + position
    else:
        h, y = x, x + w["outcome"][outcome] + difficulty * w["outcome_variation"][outcome]
        for n in range(2):
            y = w.block(f"knowledge.{n}", y, y, y, own=True)
    for n in range(2):
        h = h if simple else w.block(f"questions.{n}", h, h, h, own=True)
        h = w.block(f"retrieval.{n}", h, h, y, own=False)
    return w.feed("head.", np.append(h[-1], x[-1]))[0]


def in_windows(last_logit):
    def logits(w, answers):
        start = 0
        for t in range(len(answers)):
            start += WINDOW // 2 * (t - start == WINDOW)
            yield last_logit(w, answers[start : t + 1])

    return logits


RECURRENT = {"dkt": dkt, "dkvmn": dkvmn, "deep-irt": dkvmn, "qikt": qikt, "gkt": gkt}
RECURRENT |= {"ncdm": diagnosis, "kancd": diagnosis}
ATTENTIVE = {"sakt": sakt, "saint": saint, "akt": akt, "simplekt": akt}


@pytest.mark.parametrize("name", [*RECURRENT, *ATTENTIVE])
def test_matches_a_loop_in_float64(name, monkeypatch):
    settings = {"window": WINDOW, "blocks": 2, "heads": 2} if name in ATTENTIVE else {}
    fitted = untrained(build(name, {"width": WIDTH, **settings}).filter, monkeypatch)
    weights = Weights(
        raw_parameters(fitted), cells=next(iter(fitted.coding.nested_ids.values()), np.zeros(0)).tolist()
    )
    reference, expected = RECURRENT.get(name) or in_windows(ATTENTIVE[name]), []
    for answers in answers_of(fitted, DATA):
        named = [
            SimpleNamespace(item=item, skills=skills, correct=correct) for item, skills, correct, _ in answers
        ]
        expected += reference(weights, named)
    assert np.std(expected) > 0.02
    np.testing.assert_allclose(logit(fitted.predict(DATA)), expected, atol=2e-4)


def test_gkts_graph_counts_what_follows_within_each_training_student(monkeypatch):
    data = table(
        [(student, skill, skill, 1) for student, skills in enumerate(["AABAC", "BA"]) for skill in skills]
    )
    graph = raw_parameters(untrained(jaxkt.GKT(), monkeypatch, data))["_graph"][:3, :3]
    np.testing.assert_allclose(graph[..., 0], [[0, 0.5, 0.5], [1, 0, 0], [0, 0, 0]])
    np.testing.assert_allclose(graph[..., 1], graph[..., 0].T)


def test_a_right_answer_never_lowers_ncdms_prediction(monkeypatch):
    student = untrained(jaxkt.NCDM(), monkeypatch).start()
    items = [f"q{number}" for number in range(12)]
    gains = student.update("q2", True).predict(items) - student.predict(items)
    assert gains.min() >= 0 and gains.max() > 0


@pytest.mark.parametrize("name", ["dkt", "simplekt"])
def test_training_learns_from_the_history(name):
    assert jaxkt.evaluate(fit(name, learners(students=200)), learners(seed=1)).auc > 0.68


@pytest.mark.parametrize(
    ("name", "settings", "cause"),
    [
        ("sakt", {"heads": 5}, "multiple"),
        ("akt", {"window": 10**6}, "at most"),
        ("dkt", {"dropout": 1}, "0.9"),
    ],
)
def test_settings_that_cannot_hold_are_refused(name, settings, cause):
    with pytest.raises(jaxkt.InputError, match=cause):
        build(name, settings)

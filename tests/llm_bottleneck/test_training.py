import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import polars as pl
import pytest

import jaxkt
import llm_bottleneck
from jaxkt.errors import FitWarning, InputError
from jaxkt.simulation import Arithmetic
from llm_bottleneck import LanguageBottleneck, LocalModel
from tests.llm_bottleneck.helpers import Reader, needs_extra, students

pytestmark = needs_extra

TERSE = {
    "budget": 4,
    "shorten": dict.fromkeys(["What is", ", rounded to the nearest integer", "?", " "], ""),
    "prompts": {"encoder": "$history", "decoder": "$question $summary"},
    "cache": "off",
}
WORDS = [" ".join([word] * 8) for word in ("wrong", "right")]
SHORT = {"seen": 2, "targets": 4, "batch": 1, "learning_rate": 0.01, "rank": 4, "validation": 0.25}


@pytest.fixture(scope="module")
def base(tiny):
    return tiny(initializer_range=0.1, hidden_size=64)


@pytest.fixture(scope="module")
def start(base):
    return LanguageBottleneck(base, **TERSE)


@pytest.fixture(scope="module")
def two_kinds():
    """Students who are always wrong or always right, and words for each that say which."""
    data = students(16, 6)
    words = {student: WORDS[student % 2] for student in range(16)}
    return replace(data, correct=(data.student % 2).astype(np.int8)), words


@pytest.fixture(scope="module")
def decoder_run(start, two_kinds, tmp_path_factory):
    out, (data, words) = tmp_path_factory.mktemp("decoder"), two_kinds
    train, valid = data.take(data.student < 12), data.take(data.student >= 12)
    llm_bottleneck.train_decoder(
        start, train, out, teacher=words, valid=valid, **SHORT | {"batch": 2}, steps=24
    )
    return out


@pytest.fixture(scope="module")
def warm_run(decoder_run, two_kinds, tmp_path_factory):
    out, (data, words) = tmp_path_factory.mktemp("warm"), two_kinds
    first = {student: text.split()[0] for student, text in words.items()}
    llm_bottleneck.warm_start(decoder_run, data, out, teacher=first, **SHORT, steps=12)
    return out


def logged(folder, name):
    rows = map(json.loads, Path(folder, "log.jsonl").read_text().splitlines())
    return [row[name] for row in rows if name in row]


def weights(folder):
    from safetensors.numpy import load_file

    return np.concatenate([v.ravel() for v in load_file(Path(folder, "adapter_model.safetensors")).values()])


def trainable(base, **settings):
    from llm_bottleneck.training.settings import DecoderTraining
    from llm_bottleneck.training.trainable import TrainableModel

    return TrainableModel(base, settings=DecoderTraining(**settings))


def test_the_decoder_learns_and_every_way_of_loading_it_agrees(decoder_run, base):
    assert logged(decoder_run, "valid_accuracy")[-1] == 1 > logged(decoder_run, "valid_accuracy")[0]
    by_halves = LanguageBottleneck(base, decoder=decoder_run, **TERSE)
    chances = [
        [model.decode(word, ["What is 3 + 4?"])[0] for word in WORDS]
        for model in (jaxkt.load(decoder_run), LanguageBottleneck(decoder_run), by_halves)
    ]
    assert chances[0][0] < 0.3 < 0.7 < chances[0][1]
    np.testing.assert_allclose(chances[1:], [chances[0]] * 2, atol=1e-6)
    assert not [path for path in decoder_run.rglob("*") if path.suffix in (".bin", ".pt", ".pth")]


def test_packed_questions_give_the_loss_and_gradient_of_separate_ones(base):
    import torch

    from llm_bottleneck.training.decoder import DecoderExample, packed_loss

    model = trainable(base)
    example = DecoderExample(
        ["right 1+1", "right 7*7", "right 12-3", "right 1+1"], [True, False, True, False]
    )
    parameters = [parameter for parameter in model.adapted.parameters() if parameter.requires_grad]
    log_losses = []
    for prompt, correct in zip(example.prompts, example.correct, strict=True):
        chances = model.adapted(torch.tensor(model.tokens.encode([(prompt,)]))).logits[0, -1].softmax(0)
        yes, no = (chances[spellings].sum() for spellings in model.tokens.yes_no)
        log_losses.append(-((yes if correct else no) / (yes + no)).log() - 0.1 * (yes + no).log())
    plain, packed = torch.stack(log_losses).mean(), packed_loss(model, model.adapted, example)
    torch.testing.assert_close(packed, plain)
    torch.testing.assert_close(*(torch.autograd.grad(loss, parameters) for loss in (packed, plain)))


def test_hints_name_the_skills_and_fade_out(start, tmp_path, monkeypatch):
    from llm_bottleneck.training import decoder

    hinted, loss = [], decoder.packed_loss

    def counting(model, wrapper, example):
        hinted.append(sum(prompt.endswith(("tion", "sion")) for prompt in example.prompts))
        return loss(model, wrapper, example)

    monkeypatch.setattr(decoder, "packed_loss", counting)
    data, settings = Arithmetic(students=4, answers=6).simulate(0).data, SHORT | {"keep": "last"}
    teacher = dict.fromkeys(range(4), "right")
    llm_bottleneck.train_decoder(start, data, tmp_path, teacher=teacher, steps=8, hints=100, **settings)
    assert hinted == [4, 4, 4, 2, 0, 0, 0, 0]


def test_the_warm_start_scores_only_the_reply_as_transformers_would(base):
    import torch

    from llm_bottleneck.training.warm_start import EncoderExample, reply_loss

    model, reply = trainable(base), [40, 41, 0]
    (prompt,) = model.tokens.encode([("What is right",)])
    theirs = model.network(
        torch.tensor([prompt + reply]), labels=torch.tensor([[-100] * len(prompt) + reply])
    )
    torch.testing.assert_close(
        reply_loss(model, model.adapted, EncoderExample("What is right", reply)), theirs.loss
    )


def test_the_warm_start_learns_and_keeps_the_decoder(warm_run, decoder_run):
    before, after = logged(warm_run, "valid_loss")
    assert after < before - 0.5
    model = jaxkt.load(warm_run).model
    assert (model.encoder, model.decoder) == (str(warm_run), str(decoder_run))


def test_grpo_raises_the_reward_and_logs_equal_groups(warm_run, two_kinds, tmp_path):
    def letters(attempt):
        assert attempt.share_of_budget <= 1 and "<|" not in attempt.summary
        return sum(map(str.isalpha, attempt.summary))

    rewards = {letters: 1, "accuracy": 0.1}
    settings = SHORT | {
        "group": 48,
        "targets": 1,
        "steps": 8,
        "warmup": 0,
        "keep": "last",
        "rewards": rewards,
    }
    llm_bottleneck.train_encoder(warm_run, two_kinds[0], tmp_path, **settings)
    own, accuracy = (np.array(logged(tmp_path, f"rewards/{name}/mean")) for name in ("letters", "accuracy"))
    assert own[-3:].mean() > 1.5 * own[:3].mean()
    np.testing.assert_allclose(logged(tmp_path, "reward"), own + 0.1 * accuracy, atol=1e-5)
    assert len(logged(tmp_path, "equal_groups")) == 8
    assert logged(tmp_path, "kl")[0] == pytest.approx(0, abs=1e-6)  # the reference is the warm start
    assert np.array_equal(weights(tmp_path / "steps" / "0"), weights(warm_run))


@pytest.mark.parametrize("stage", ["train_decoder", "train_encoder"])
def test_an_interrupted_run_ends_as_an_unbroken_one(stage, warm_run, two_kinds, tmp_path, monkeypatch):
    from llm_bottleneck.training.checks import Checks

    settings = SHORT | {"steps": 4, "check_every": 2, "keep": "last", "dropout": 0.1}
    decoders = {"teacher": two_kinds[1], "optimizer": "muon", "hints": 2}
    settings |= decoders if stage == "train_decoder" else {"rewards": {"length": 1}}
    train, begun = getattr(llm_bottleneck, stage), []

    def interrupt(self, args, state, control, **_):
        begun.append(state.global_step)
        if begun == [0, 1, 2, 3]:
            raise KeyboardInterrupt

    train(warm_run, two_kinds[0], tmp_path / "whole", **settings)
    monkeypatch.setattr(Checks, "on_step_begin", interrupt)
    with pytest.raises(KeyboardInterrupt):
        train(warm_run, two_kinds[0], tmp_path / "broken", **settings)
    (tmp_path / "broken" / "checkpoints" / "checkpoint-4").mkdir()  # as if cut off while saving
    for _ in range(2):
        train(warm_run, two_kinds[0], tmp_path / "broken", **settings)
    assert begun == [0, 1, 2, 3, 2, 3]
    assert not np.allclose(weights(tmp_path / "whole"), weights(tmp_path / "whole" / "steps" / "2"))
    np.testing.assert_allclose(weights(tmp_path / "broken"), weights(tmp_path / "whole"), atol=1e-6)
    with pytest.raises(InputError, match="differs in its learning_rate"):
        train(warm_run, two_kinds[0], tmp_path / "broken", **settings | {"learning_rate": 0.1})


def test_training_stops_early_and_keeps_the_best(decoder_run, two_kinds, tmp_path):
    data, words = two_kinds
    lies = {student: words[student ^ (student < 12)] for student in words}
    train, valid = data.take(data.student < 12), data.take(data.student >= 12)
    settings = SHORT | {"steps": 50, "check_every": 2, "patience": 2, "warmup": 0}
    with pytest.warns(FitWarning, match="No step did better"):
        llm_bottleneck.train_decoder(decoder_run, train, tmp_path, teacher=lies, valid=valid, **settings)
    assert len(logged(tmp_path, "loss")) == 4 and np.array_equal(weights(tmp_path), weights(decoder_run))


def test_a_teacher_sees_no_target(start, tmp_path):
    reader, data = Reader(), students(4, 12)
    teacher, settings = LanguageBottleneck(reader, cache="off"), SHORT | {"steps": 1, "keep": "last"}
    with pytest.warns(FitWarning, match="cut to the budget"):
        llm_bottleneck.warm_start(start, data, tmp_path / "a", teacher=teacher, **settings)
    assert [request.chat[0].count("What is") for request in reader.written] == [2] * 4
    with pytest.raises(InputError, match="may give them away"):
        llm_bottleneck.warm_start(start, data, tmp_path / "b", teacher=teacher.summarize(data), **settings)


def test_rewards_see_the_budgeted_summary_and_the_decoder_any_note():
    from llm_bottleneck.backends.interface import Reply
    from llm_bottleneck.training import rewards
    from llm_bottleneck.training.encoder import attempts_at
    from llm_bottleneck.training.stage import TrainingCase, passing_run

    reader, data = Reader(answer=lambda prompt: 2.0), students(1, 8)
    fitted = LanguageBottleneck(reader, budget=20, summary_notes={0: "Tired."}).unfitted
    (case,) = fitted.model.transcript(data).cases(np.arange(8) == 7)
    student = TrainingCase(case, np.array([False]))
    replies = [Reply("Adds well, mostly. Never div", cut=True), Reply("A Misconception.")]
    cut, whole = attempts_at(fitted, passing_run(), [student] * 2, replies)
    assert (cut.summary, rewards.length(cut)) == ("Adds well, mostly.", -6 / 20) and not reader.asked
    assert [rewards.well_formed(one) for one in (cut, whole)] == [0, 1]
    assert [rewards.mention_of("misconception")(one) for one in (cut, whole)] == [0, 1]
    assert rewards.accuracy(cut) == 0
    assert rewards.log_likelihood(cut) == pytest.approx(np.log(1 / (1 + np.exp(2))))
    assert '"Adds well, mostly. Teacher\'s note: Tired."' in reader.asked[0][0]
    assert rewards.reconstruction(cut) == pytest.approx(data.correct[:7].mean())
    with pytest.raises(InputError, match="one finite number"):
        rewards.Weighted("mine", lambda attempt: np.nan, 1).of(cut)


@pytest.mark.parametrize("chat", [True, False])
def test_trl_reads_the_tokens_that_inference_does_and_reports_to_nobody(chat, base, tmp_path, monkeypatch):
    from huggingface_hub import constants
    from trl import GRPOTrainer

    read, silenced, generate = [], [], GRPOTrainer._generate_single_turn
    monkeypatch.setattr(
        GRPOTrainer, "_send_telemetry", lambda _: silenced.append(constants.HF_HUB_DISABLE_TELEMETRY)
    )
    monkeypatch.setattr(
        GRPOTrainer,
        "_generate_single_turn",
        lambda self, ids, *rest: read.extend(ids) or generate(self, ids, *rest),
    )
    data, note = students(2, 6), "Tired <|end|>"
    noted = LanguageBottleneck(base, history_notes={0: note}, **TERSE)
    settings = SHORT | {"steps": 1, "chat": chat, "keep": "last", "rewards": {"mention": 1}}
    train, valid = data.take(data.student == 0), data.take(data.student == 1)
    trained = llm_bottleneck.train_encoder(noted, train, tmp_path, valid=valid, **settings)
    (history,) = trained.model.transcript(train).histories(2)
    prompt = trained.language_encoder.prompt(history.answers, note)
    assert read[0] == LocalModel(str(tmp_path)).tokens.encode([(prompt,)])[0] and (1 in read[0]) == chat
    assert silenced == [True] and logged(tmp_path, "equal_groups") == [1] and not trained.history_notes


def test_frozen_layers_get_no_adapter(base):
    names = [
        name for name, _ in trainable(base, frozen_layers=1).adapted.named_parameters() if "lora" in name
    ]
    assert len(names) == 14 and all(".layers.1." in name for name in names)


@pytest.mark.parametrize(
    ("bottleneck", "settings", "complaint"),
    [
        ({}, {"seen": 50}, "needs students with 54"),
        ({}, {"batch": 9}, "Lower batch"),
        ({}, {"group": 1}, "group must be"),
        ({}, {"validation": 1}, "below 1"),
        ({}, {"rewards": {"os:getcwd": 1}}, "no reward 'os:getcwd'"),
        ({}, {"rewards": {"length": 0}}, "nothing to learn"),
        ({}, {"modules": ["absent"]}, "Check modules"),
        ({"cot": True}, {}, "cot or chunk"),
        ({"budget": 4000}, {}, "longer than the model's context"),
        ({"history_notes": {"nobody": "x"}}, {}, "None of the notes"),
        ({"endpoint": "http://127.0.0.1:9/v1"}, {}, "local=encoder"),
    ],
)
def test_bad_settings_leave_no_run_behind(bottleneck, settings, complaint, base, tmp_path):
    with pytest.raises(InputError, match=complaint):
        start = LanguageBottleneck(base, **TERSE | bottleneck)
        llm_bottleneck.train_encoder(start, students(4, 6), tmp_path / "run", **SHORT | settings)
    assert not (tmp_path / "run").exists()


def test_a_folder_of_other_files_is_refused(start, tmp_path):
    (tmp_path / "mine.txt").touch()
    with pytest.raises(InputError, match="not a training run"):
        llm_bottleneck.train_decoder(start, students(4, 6), tmp_path, **SHORT)


@pytest.mark.parametrize("preset", ["cpu", "paper", "paper-steering"])
def test_presets_are_valid(preset):
    from llm_bottleneck.training.config import TABLES

    for name, settings in llm_bottleneck.read_config(preset).items():
        TABLES[name](**settings)


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("[bottleneck]\nendpoint = 'http://127.0.0.1:9'", "may not set endpoint"),
        ("[bottleneck]\nbelief = 'os:getcwd'", "may not set belief"),
        ("[train-decoder]\nrnak = 1", "Did you mean 'rank'"),
        ("rank = 1", "only the tables"),
        ("[", "Cannot read"),
    ],
)
def test_bad_configuration_files(text, complaint, tmp_path):
    (tmp_path / "own.toml").write_text(text)
    with pytest.raises(InputError, match=complaint):
        llm_bottleneck.read_config(tmp_path / "own.toml")


def test_the_controls_of_the_recipe(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "experiments" / "bottleneck")
    import controls
    from results import Exam

    from jaxkt.evaluation.protocols import Protocol
    from jaxkt.simulation.arithmetic.checklists import posterior_checklists

    data = students(40, 70)
    exam, asked = Exam(data, Protocol("holdout", 50, 20)), data.to_polars()
    summaries = dict.fromkeys(posterior_checklists(data), "Addition works. Division works.")

    def decode(texts):
        rows = asked.select("student", "skill").rows()
        return np.array([float(f"{skill} fails" not in texts[str(who)].lower()) for who, skill in rows])

    concerned, _, others = controls.edit_effects(exam, summaries, decode(summaries), decode, len(summaries))
    assert (concerned["share_changing_sides"], others["share_changing_sides"]) == (1, 0)
    usual = (pl.col("correct").filter(pl.col("seen")).mean().over("student", "skill") >= 0.5).fill_null(True)
    expected = asked.with_columns(seen=data.position < 50).select(usual).to_series()
    assert np.array_equal(controls.operation_majority(exam), expected)


def test_the_posterior_teacher_is_calibrated_against_the_true_states():
    from jaxkt.simulation.arithmetic import rules
    from jaxkt.simulation.arithmetic.bayes import ArithmeticBayes
    from jaxkt.simulation.arithmetic.checklists import checklist

    simulation = Arithmetic(students=600, answers=12).simulate(0)
    posteriors, states = ArithmeticBayes().posteriors(simulation.data), simulation.states
    held = [[str(one) in names.split() for one in rules.MISCONCEPTIONS] for names in states["misconceptions"]]
    truth = np.column_stack([*(states[name] for name in rules.OPERATIONS), held])
    chances = np.array([[*posterior.mastered, *posterior.held] for posterior in posteriors])
    for weight in (1, chances):  # errors of a true posterior are unrelated to anything that it knows
        errors = weight * (truth - chances)
        assert (np.abs(errors.mean(0)) < 4 * errors.std(0) / np.sqrt(600)).all()
    assert ((truth - chances) ** 2).mean() < 0.8 * truth.var(0).mean()
    assert checklist(
        [False, False, True, False], rules.misconceptions_named("times-7 number-9 no-carry")
    ) == (
        "Addition fails. Subtraction fails. Multiplication works. Division fails. "
        "Using 6 works. Using 7 fails in multiplication. Using 8 works. Using 9 always fails."
    )

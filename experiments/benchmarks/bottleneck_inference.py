"""How much a local language model gains from sharing work, beside plain `transformers` calls.

    python experiments/benchmarks/bottleneck_inference.py [--parts PART ...] [--model NAME]

decoder, oracle, direct: many questions about one arithmetic student, asked from the encoder's summary, the
true state or the history, against a prompt a question. Those prompts are run singly and as one padded batch,
and the faster counts.
encoder: summaries in batches of like length, against one at a time.

The cache is off. Loading the model is not timed.
"""

import argparse
import json
from typing import Any

import numpy as np
import torch
from harness import timed

from jaxkt.simulation import Arithmetic
from llm_bottleneck import Direct, LanguageBottleneck, LocalModel
from llm_bottleneck.backends.interface import Chat
from llm_bottleneck.language.cases import Transcript

PARTS = ("decoder", "oracle", "direct", "encoder")


def plain_chances(model: LocalModel, chats: list[Chat]) -> np.ndarray:
    """One ordinary forward pass over whole prompts, padded on the left."""
    prompts, network = model.tokens.encode(chats), model.network
    width = max(map(len, prompts))
    tokens = torch.tensor([[0] * (width - len(one)) + one for one in prompts], device=network.device)
    real = torch.tensor([[0] * (width - len(one)) + [1] * len(one) for one in prompts], device=network.device)
    with torch.inference_mode():
        positions = (real.cumsum(1) - 1).clamp(min=0)
        output = network(tokens, real, position_ids=positions, use_cache=False, logits_to_keep=1)
    chances = output.logits[:, -1].double().softmax(1)
    yes, no = (chances[:, spellings].sum(1) for spellings in model.tokens.yes_no)
    return (yes / (yes + no)).cpu().numpy()


def scoring(part: str, model: LocalModel, options: argparse.Namespace) -> dict[str, Any]:
    simulation = Arithmetic(students=1, answers=options.seen + options.questions).simulate(options.seed)
    data = simulation.data
    (case,) = Transcript(data, constructs=False, html=True).histories()
    shown, questions = case.answers[: options.seen], [one.question for one in case.answers[options.seen :]]
    if part == "direct":
        fitted = Direct(model, cache="off").fit(data, None, 0)
        context = fitted.model.wording.show_history(shown)
        chats = [(fitted.decoder.asking("direct", question, history=context),) for question in questions]
    else:
        context = str(simulation.states["description"][0])
        if part == "decoder":
            encoder = LanguageBottleneck(model, budget=options.budget, cache="off")
            context = encoder.summarize(data, options.seen)["summary"][0]
        fitted = LanguageBottleneck(model, summaries={0: context}, cache="off").fit(data, None, 0)
        chats = [(fitted.decoder.prompt(context, question),) for question in questions]

    def shared() -> np.ndarray:
        return fitted.predict(data, seen=options.seen, targets=options.questions)[options.seen :]

    def singly() -> np.ndarray:
        return np.concatenate([plain_chances(model, [chat]) for chat in chats])

    shared()
    ours, shared_seconds = timed(shared, options.repeats)
    plain, single_seconds = timed(singly, options.repeats)
    _, batch_seconds = timed(lambda: plain_chances(model, chats), options.repeats)
    return {
        "context_tokens": model.count_tokens(context),
        "plain_tokens": sum(map(model.count_prompt, chats)),
        "shared_tokens": fitted.usage["prompt_tokens"],
        "single_seconds": round(min(single_seconds), 2),
        "batch_seconds": round(min(batch_seconds), 2),
        "shared_seconds": round(min(shared_seconds), 2),
        "speed_up": round(min(single_seconds + batch_seconds) / min(shared_seconds), 1),
        "largest_difference": float(f"{np.abs(ours - plain).max():.1e}"),
    }


def writing(model: LocalModel, options: argparse.Namespace) -> dict[str, Any]:
    data = Arithmetic(students=options.students, answers=options.seen).simulate(options.seed).data
    bottleneck = LanguageBottleneck(model, budget=options.budget, cache="off")

    def summaries(*tables: Any) -> list[str]:
        return [text for table in tables for text in bottleneck.summarize(table)["summary"]]

    each = [data.take(data.student == student) for student in range(options.students)]
    summaries(each[0])
    together, batch_seconds = timed(lambda: summaries(data), options.repeats)
    alone, single_seconds = timed(lambda: summaries(*each), options.repeats)
    return {
        "single_seconds": round(min(single_seconds), 2),
        "batch_seconds": round(min(batch_seconds), 2),
        "speed_up": round(min(single_seconds) / min(batch_seconds), 1),
        "same_summaries": together == alone,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--dtype", default="float32")
    parser.add_argument("--seen", type=int, default=50)
    parser.add_argument("--questions", type=int, default=20)
    parser.add_argument("--students", type=int, default=8, help="how many the encoder summarises")
    parser.add_argument("--budget", type=int, default=128)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--repeats", type=int, default=1, help="the fastest run counts")
    options = parser.parse_args()
    model = LocalModel(options.model, dtype=options.dtype)
    for part in options.parts:
        result = writing(model, options) if part == "encoder" else scoring(part, model, options)
        print(json.dumps({"part": part, **result}), flush=True)


if __name__ == "__main__":
    main()

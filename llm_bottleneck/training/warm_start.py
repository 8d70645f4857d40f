"""Teaching the encoder to imitate a teacher's summaries, so that it has some reward to start from."""

import warnings
from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

from jaxkt import FitWarning, InputError
from llm_bottleneck.backends.interface import Reply
from llm_bottleneck.bottleneck import FittedBottleneck
from llm_bottleneck.encoders.language_model import summary_in
from llm_bottleneck.training.settings import WarmStart
from llm_bottleneck.training.stage import Folder, Stage, TrainingCase
from llm_bottleneck.training.teachers import teachers_summaries
from llm_bottleneck.training.trainable import TrainableModel

if TYPE_CHECKING:
    import torch


class EncoderExample(NamedTuple):
    prompt: str
    reply: list[int]


def warm_start(
    start: Any, data: Any, out: Folder, *, teacher: Any, valid: Any = None, **settings: Any
) -> FittedBottleneck:
    """Fine-tune the encoder on a teacher's summaries of the same histories.

    Args:
        teacher: another bottleneck, such as one with a larger model; summaries by student, as a mapping or a
            table; a filter, whose belief is put into words; or "arithmetic", for that simulator's exact
            posterior.

    For the other arguments, see `train_decoder`.
    """
    stage = Stage(WarmStart, settings, start, data, valid, out)
    from llm_bottleneck.training.supervised import SupervisedTrainer

    students = [stage.students(part) for part in (stage.train, stage.valid)]
    summaries = teachers_summaries(teacher, stage, students)
    examples, held_out = map(partial(_examples, stage), students, summaries)
    loss = partial(reply_loss, stage.model)

    def measure(some: Sequence[EncoderExample]) -> list[dict[str, float]]:
        return [{"loss": float(loss(stage.model.network, example))} for example in some]

    return stage.run(partial(SupervisedTrainer, stage.model, examples, loss), examples, held_out, measure)


def reply_loss(
    model: TrainableModel, wrapper: "torch.nn.Module", example: EncoderExample, _: object = None
) -> "torch.Tensor":
    """The mean log-loss on the reply's tokens. The prompt's are not scored."""
    import torch

    (prompt,) = model.tokens.encode([(example.prompt,)])
    length = len(example.reply)
    tokens = torch.tensor([prompt + example.reply], device=model.network.device)
    logits = wrapper(input_ids=tokens[:, :-1], use_cache=False, logits_to_keep=length).logits
    return torch.nn.functional.cross_entropy(logits[0, -length:].float(), tokens[0, -length:])


def _examples(
    stage: Stage[WarmStart], students: Sequence[TrainingCase], summaries: Sequence[str]
) -> list[EncoderExample]:
    model = stage.model
    budget = stage.start.budget
    end = model.tokens.tokenizer.eos_token_id
    if end is None:
        raise InputError(f"{model.name} has no token that ends a reply. Choose another encoder.")
    examples = []
    shortened = 0
    for prompt, summary in zip(stage.encoder_prompts(students), summaries, strict=True):
        tokens = model.tokens.plain(summary)
        cut = len(tokens) > budget
        shortened += cut
        if text := summary_in(Reply(model.text_of(tokens, budget), cut)):
            examples.append(EncoderExample(prompt, [*model.tokens.plain(text), end]))
    if not examples:
        raise InputError("The teacher's summaries are blank, so there is nothing to imitate.")
    for count, fate in (
        (shortened, "cut to the budget"),
        (len(students) - len(examples), "blank, and left out"),
    ):
        if count:
            warnings.warn(f"{count:,} of the teacher's summaries were {fate}.", FitWarning, stacklevel=2)
    return examples

"""Putting other people's text into prompts, and cutting text to a length."""

import json
import re
from bisect import bisect_left
from collections.abc import Callable, Mapping

# The first character of anything shaped like a chat control token: <|im_end|>, </s>, <<SYS>>, [INST].
_CONTROL = re.compile(r"<(?=[^\s<>]+>)|\[(?=/?[A-Z_]{4,}\])")
_THINKING = re.compile(r"\s*<think>.*?(</think>|\Z)", re.DOTALL)
_WHOLE_SENTENCES = re.compile(r".*(?:(?<!\d)[.!?](?=\s|\Z)|[.!?](?= [A-Z])|[\n。])", re.DOTALL)


def quoted(text: str) -> str:
    """`text` as a one-line string literal, in which no tokenizer finds a control token."""
    return _CONTROL.sub(r"\g<0> ", json.dumps(text, ensure_ascii=False))


def reworded(replacements: Mapping[str, str], text: str) -> str:
    """`text` with its phrases replaced, the longest first, unless nothing would be left."""
    phrases = "|".join(map(re.escape, sorted(replacements, key=len, reverse=True)))
    return re.sub(phrases, lambda phrase: replacements[phrase[0]], text).strip() or text


def natural_order(text: str) -> list[str]:
    """A sort key under which 9 comes before 10."""
    return [part.zfill(20) if part.isdigit() else part for part in re.split(r"(\d+)", text)]


def thinking_end(reply: str) -> int:
    """Where a reply starts, after the reasoning that some models put first."""
    match = _THINKING.match(reply)
    return match.end() if match else 0


def longest_start(text: str, fits: Callable[[str], bool]) -> str:
    """The longest start of `text` that `fits`."""
    if fits(text):
        return text
    end = bisect_left(range(1, len(text)), True, key=lambda length: not fits(text[:length].rstrip()))
    return text[:end].rstrip()


def without_unfinished_sentence(text: str) -> str:
    """Half a sentence can say the opposite of the whole. It stays only if it is most of the text."""
    match = _WHOLE_SENTENCES.match(text)
    return match[0].rstrip() if match and match.end() >= len(text) / 2 else text

"""Writes reference.md from the docstrings of the public names: `python docs/make_reference.py`."""

import dataclasses
import inspect
import re
import textwrap
from pathlib import Path
from pkgutil import resolve_name

import jaxkt
import llm_bottleneck
from jaxkt.api.registry import BUILT_IN

PAGE = Path(__file__).with_name("reference.md")
RESULTS = [
    "jaxkt.api.fitted.filter:FittedFilter",
    "jaxkt.api.model:FitSummary",
    "jaxkt.api.fitted.posterior:Posterior",
    "jaxkt.api.fitted.student:Student",
    "jaxkt.api.fitted.cohort:Cohort",
    "jaxkt.api.fitted.student:Sitting",
    "jaxkt.adaptive.rules:AdaptiveTest",
    "jaxkt.evaluation.protocols:Protocol",
]
# Public for other modules' sake, and no part of the manual.
INTERNAL = {
    "each",
    "keep",
    "used",
    "where",
    "histories",
    "arrays",
    "with_arrays",
    "part_sizes",
}
INTERNAL |= {
    "of",
    "fingerprint",
    "export",
    "read",
    "open",
    "present",
    "values_an_item",
    "fit_counts",
    "known_as_in",
    "with_skill_names",
}


def sections():
    named = {name: getattr(jaxkt, name) for name in jaxkt.__all__}
    models = [resolve_name(path) for path in BUILT_IN.values()]
    functions = {name: own for name, own in named.items() if inspect.isfunction(own)}
    classes = {name: own for name, own in named.items() if inspect.isclass(own) and own not in models}
    yield "Functions", functions, False
    yield "What they return", {path.partition(":")[2]: resolve_name(path) for path in RESULTS}, True
    yield "Models", {model.__name__: model for model in models}, False
    yield "Data, interfaces and errors", classes, True
    for module in (*filter(inspect.ismodule, named.values()), llm_bottleneck):
        names = getattr(module, "__all__", None) or [
            name for name, own in vars(module).items() if getattr(own, "__module__", "") == module.__name__
        ]
        members = {name: getattr(module, name) for name in names if not name.startswith("_")}
        yield module.__name__, {name: own for name, own in members.items() if callable(own)}, True


def call(name, function):
    """Without annotations, which print differently from one Python to the next."""
    parts, named = [], False
    for own in inspect.signature(function).parameters.values():
        if own.kind is own.KEYWORD_ONLY and not named:
            parts.append("*")
        named |= own.kind in (own.KEYWORD_ONLY, own.VAR_POSITIONAL)
        default = "" if own.default is own.empty else "=" + re.sub(r"<.*>", "...", repr(own.default))
        stars = {own.VAR_POSITIONAL: "*", own.VAR_KEYWORD: "**"}.get(own.kind, "")
        parts += [stars + own.name + default] * (own.name != "self")
    return f"{name}({', '.join(parts)})"


def described(heading, own):
    text = inspect.getdoc(own) or ""
    # A dataclass without a docstring is given its signature as one.
    text = "" if text.startswith(f"{getattr(own, '__name__', '')}(") else text
    return "\n".join(
        [*textwrap.wrap(heading, 110, subsequent_indent=" " * 8), textwrap.indent(text, "    ")]
    ).rstrip()


def entry(name, own, with_members):
    takes_settings = dataclasses.is_dataclass(own) and all(
        field.default is not dataclasses.MISSING or field.default_factory is not dataclasses.MISSING
        for field in dataclasses.fields(own)
    )
    blocks = [described(call(name, own) if inspect.isfunction(own) or takes_settings else name, own)]
    for member, value in inspect.getmembers(own) if with_members and inspect.isclass(own) else ():
        function = getattr(value, "fget", getattr(value, "func", value))
        ours = (getattr(function, "__module__", None) or "").startswith(("jaxkt", "llm_bottleneck"))
        inherited = name == "Posterior" and member not in vars(own)
        hidden = inherited or member.startswith("_") or member in INTERNAL
        if ours and inspect.isroutine(function) and inspect.getdoc(function) and not hidden:
            blocks.append(
                described(call(f".{member}", value) if function is value else f".{member}", function)
            )
    return f"### {name}\n\n```text\n" + "\n\n".join(blocks) + "\n```"


def page():
    parts = [
        "# Reference",
        "Made from the docstrings by `python docs/make_reference.py`. Each command has `--help`.",
    ]
    for title, members, with_members in sections():
        parts += [f"## {title}", *(entry(name, own, with_members) for name, own in members.items())]
    return "\n\n".join(parts) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")

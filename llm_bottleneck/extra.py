"""The libraries that only the `llm` extra brings."""

from importlib.util import find_spec

from jaxkt import InputError


def require_extra(*modules: str) -> None:
    if missing := [name for name in ("tqdm", *modules) if find_spec(name) is None]:
        raise InputError(
            f"Language models need {', '.join(missing)}, which is not installed. "
            "Install jaxkt with its llm extra: pip install '.[llm]' in its folder."
        )

"""Language bottlenecks: summarise a student in words, and predict their answers from the words alone."""

from jaxkt.lazy import lazy_attributes

_HOMES = {
    "LanguageBottleneck": "llm_bottleneck.bottleneck",
    "Direct": "llm_bottleneck.direct",
    "Prompts": "llm_bottleneck.prompts",
    "ReplyWarning": "llm_bottleneck.run",
    "Backend": "llm_bottleneck.backends.interface",
    "LocalModel": "llm_bottleneck.backends.local",
    "Endpoint": "llm_bottleneck.backends.endpoint",
}
__all__ = [*_HOMES]
__getattr__ = lazy_attributes(__name__, _HOMES)


def __dir__() -> list[str]:
    return __all__

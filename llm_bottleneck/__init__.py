"""Language bottlenecks: summarise a student in words, and predict their answers from the words alone."""

from jaxkt.extension import lazy_attributes

_HOMES = {
    "LanguageBottleneck": "llm_bottleneck.bottleneck",
    "Direct": "llm_bottleneck.direct",
    "train_decoder": "llm_bottleneck.training.decoder",
    "warm_start": "llm_bottleneck.training.warm_start",
    "train_encoder": "llm_bottleneck.training.encoder",
    "read_config": "llm_bottleneck.training.config",
    "judge": "llm_bottleneck.judges.rubric",
    "state_distance": "llm_bottleneck.judges.distance",
    "TrueState": "llm_bottleneck.judges.states",
    "Prompts": "llm_bottleneck.language.prompts",
    "ReplyWarning": "llm_bottleneck.run",
    "Backend": "llm_bottleneck.backends.interface",
    "LocalModel": "llm_bottleneck.backends.local",
    "Endpoint": "llm_bottleneck.backends.endpoint",
}
__all__ = [*_HOMES]
__getattr__ = lazy_attributes(__name__, _HOMES)


def __dir__() -> list[str]:
    return __all__

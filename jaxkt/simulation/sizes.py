"""The limit on a simulation's size."""

from jaxkt.errors import InputError

MOST_ANSWERS = 200_000_000


def require_few_enough(answers: int) -> None:
    if answers > MOST_ANSWERS:
        raise InputError(f"That would be more than {MOST_ANSWERS:,} answers. Simulate fewer students.")

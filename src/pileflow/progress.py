"""How long jobs tell their caller where they are."""

from collections.abc import Callable

__all__ = ["Progress", "silent"]

Progress = Callable[[str, float], None]
"""Called with the name of the current stage and the share of that stage that is done."""


def silent(stage: str, done: float) -> None:
    """Report nothing."""

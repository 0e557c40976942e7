"""The one exception that means "your input cannot be used"."""

from collections.abc import Iterable
from difflib import get_close_matches

__all__ = ["InputError", "unknown_name"]


class InputError(ValueError):
    """Bad input. The message is one line that names the cause and, where it can, the fix."""


def unknown_name(kind: str, name: str, known: Iterable[str]) -> InputError:
    """The error for a misspelt name, with the nearest match or else the choices."""
    choices = {choice.lower(): choice for choice in known}
    nearest = get_close_matches(name.lower(), choices, n=1)
    hint = (
        f"did you mean '{choices[nearest[0]]}'?" if nearest else f"choose from {', '.join(choices.values())}"
    )
    return InputError(f"unknown {kind} {name[:60]!r}; {hint}")

"""Saying which file a fault is in."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from pileflow.errors import InputError

__all__ = ["blamed_on"]


@contextmanager
def blamed_on(path: str | Path, *others: type[Exception], verdict: str = "") -> Iterator[None]:
    """Turn an `InputError`, or one of `others`, into a line that starts with the file's name."""
    caught: tuple[type[Exception], ...] = (InputError, *others)
    try:
        yield
    except caught as error:
        reason = " ".join(str(error).strip('"').split())
        raise InputError(reason if reason.startswith(str(path)) else f"{path}{verdict}: {reason}") from error

"""Reading FITS files with clear errors, and writing results whole or not at all."""

import json
import os
import warnings
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from astropy.io import fits
from astropy.utils.exceptions import AstropyWarning

from pileflow.errors import InputError

__all__ = [
    "atomic",
    "check_version",
    "header_text",
    "open_fits",
    "read_json",
    "refuse_overwrite",
    "write_json",
]


@contextmanager
def open_fits(path: str | Path) -> Iterator[fits.HDUList]:
    """Open a FITS file. A missing, cut or foreign file becomes an `InputError`."""
    path = Path(path)
    if not path.is_file():
        raise InputError(f"{path}: no such file")
    with warnings.catch_warnings():
        # Mission files break minor header rules all the time; a cut file must not pass for whole.
        warnings.simplefilter("ignore", AstropyWarning)
        warnings.filterwarnings("error", message="File may have been truncated")
        try:
            hdus = fits.open(path, lazy_load_hdus=False, decompress_in_memory=True)
        except (EOFError, zlib.error, AstropyWarning) as error:
            raise InputError(f"{path} is truncated; download or copy it again") from error
        except (OSError, TypeError, KeyError, ValueError) as error:
            raise InputError(f"{path} is not a readable FITS file") from error
        with hdus:
            yield hdus


@contextmanager
def atomic(path: str | Path) -> Iterator[Path]:
    """Yield a scratch path that takes the place of `path` only if the block finishes."""
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    # The name keeps its ending, from which writers choose the format.
    scratch = path.with_name(f".{os.getpid()}.{path.name}")
    try:
        yield scratch
        scratch.replace(path)
    finally:
        scratch.unlink(missing_ok=True)


def header_text(text: str) -> str:
    """FITS headers hold only printable ASCII."""
    return "".join(c if " " <= c <= "~" else c.encode("unicode_escape").decode() for c in text)


def refuse_overwrite(*paths: Path, overwrite: bool) -> None:
    """Stop before any work is done if a result is already there."""
    for path in paths:
        if path.exists() and not overwrite:
            raise InputError(f"{path} exists; choose another --out, or pass --overwrite")


def write_json(path: Path, content: dict[str, Any]) -> None:
    """Write `content`, which may hold NumPy values, as indented JSON."""
    with atomic(path) as scratch:
        scratch.write_text(json.dumps(content, indent=2, default=lambda value: value.tolist()), "utf-8")


def read_json(path: Path, *, version: int) -> dict[str, Any]:
    """Read a JSON file that pileflow wrote, in a format no newer than `version`."""
    try:
        content = json.loads(path.read_bytes())
        found = content["format_version"]
    except FileNotFoundError as error:
        raise InputError(f"{path}: no such file") from error
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise InputError(f"{path} is damaged, or pileflow did not write it") from error
    check_version(path, found, version)
    return content


def check_version(path: Path, found: object, version: int) -> None:
    """Refuse a file whose format is newer than this release reads."""
    if found not in range(1, version + 1):
        raise InputError(
            f"{path} has format version {found}, which this release cannot read; upgrade pileflow"
        )

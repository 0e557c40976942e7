"""Instruments described by one TOML file, as the built-in ones are."""

from pileflow.instruments.description.reader import read_analysis, read_description

__all__ = ["read_analysis", "read_description"]

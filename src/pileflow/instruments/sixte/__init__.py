"""Instruments described by SIXTE's files (Dauser et al. 2019)."""

from pileflow.instruments.sixte.folder import read_sixte

__all__ = ["read_sixte"]

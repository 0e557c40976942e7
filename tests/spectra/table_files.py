"""A small OGIP table model, for the tests and for the script that asks XSPEC to evaluate it."""

from itertools import product

import numpy as np
from astropy.io import fits
from astropy.table import Table

EDGES = np.geomspace(0.3, 12, 301)
SLOPES, FOLDS = [0.5, 1.0, 2.0], [0.1, 1.0, 3.0, 10.0]


def table_hdus(*, additive=True, **keywords):
    """Two interpolated parameters, one linear and one logarithmic, and an additional one."""
    energy = np.sqrt(EDGES[:-1] * EDGES[1:])
    scale = np.diff(EDGES) if additive else 0.1
    nodes = list(product(SLOPES, FOLDS))
    parameters = {
        "NAME": ["slope", "E fold", "bump"],
        "METHOD": np.int32([0, 1, 0]),
        "INITIAL": np.float32([1, 1, 0.5]),
        "DELTA": np.float32([0.01, 0.01, -1]),
        "MINIMUM": np.float32([0.5, 0.1, 0]),
        "BOTTOM": np.float32([0.6, 0.1, 0]),
        "TOP": np.float32([2, 10, 5]),
        "MAXIMUM": np.float32([2, 10, 5]),
        "NUMBVALS": np.int32([3, 4, 0]),
        "VALUE": np.float32([[*SLOPES, 0], FOLDS, [0] * 4]),
    }
    spectra = {
        "PARAMVAL": np.float32(nodes),
        "INTPSPEC": np.float32([scale * energy**-slope * np.exp(-energy / fold) for slope, fold in nodes]),
        "ADDSP001": np.float32([scale * slope * np.exp(-((energy - 2) ** 2)) for slope, _ in nodes]),
    }
    energies = {"ENERG_LO": np.float32(EDGES[:-1]), "ENERG_HI": np.float32(EDGES[1:])}
    hdus = fits.HDUList([fits.PrimaryHDU()])
    hdus[0].header.update(HDUCLASS="OGIP", HDUCLAS1="XSPEC TABLE MODEL", MODLNAME="test", MODLUNIT="")
    hdus[0].header.update({"ADDMODEL": additive, "REDSHIFT": True} | keywords)
    for name, columns in {"PARAMETERS": parameters, "ENERGIES": energies, "SPECTRA": spectra}.items():
        hdus.append(fits.BinTableHDU(Table(columns), name=name))
    hdus["PARAMETERS"].header.update(NINTPARM=2, NADDPARM=1)
    return hdus

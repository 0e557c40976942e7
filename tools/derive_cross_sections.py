"""Resample XSPEC's photoelectric cross-sections into the short table that pileflow ships.

Usage: python tools/derive_cross_sections.py REFERENCE_FOLDER

The folder has no table for ztbabs, so that one comes from XSPEC's model library.
"""

import sys
from pathlib import Path

import numpy as np
from astropy.io import fits
from xspec_library import evaluate

from pileflow.arrays import Array

TARGET = Path(__file__).parents[1] / "src" / "pileflow" / "spectra" / "cross_sections.csv"
COLUMNS = {
    "tbabs": "TBABS_WILM",
    "tbabs_angr": "TBABS_ANGR",
    "phabs": "PHABS_WILM",
    "phabs_angr": "PHABS_ANGR",
    "wabs": "WABS_ANGR",
}
# A column, in 1e22 cm⁻², that leaves some transmission at every energy.
THIN = 1e-4
TOLERANCE = 1.5e-3
HEADER = f"""\
Photoelectric cross-sections per hydrogen atom in 1e-22 cm2, against energy in keV. Interpolate in log-log.
Resampled to {TOLERANCE:.2%} by tools/derive_cross_sections.py from the output of XSPEC's models
(HEASoft 6.35.1, xsect vern). Abundances are XSPEC's 'wilm', or 'angr' for wabs and the _angr columns.
energy,{",".join(COLUMNS)},ztbabs"""


def knots(x: Array, curves: Array) -> list[int]:
    """Add the worst-fitted point until straight lines fit every curve, which keeps the edges sharp."""
    kept = [0, len(x) - 1]
    while True:
        error = np.max([abs(np.interp(x, x[kept], y[kept]) - y) for y in curves], axis=0)
        if error.max() < TOLERANCE:
            return kept
        kept = sorted([*kept, int(error.argmax())])


def main(reference: Path) -> None:
    table = fits.getdata(reference / "xspec" / "sigma_xspec.fits", "SIGMA")
    energy = np.sqrt(table["ENERG_LO"] * table["ENERG_HI"])
    sigma = 1e22 * np.array([table[column] for column in COLUMNS.values()], dtype=float)
    edges = np.append(table["ENERG_LO"], table["ENERG_HI"][-1])
    sigma = np.vstack([sigma, -np.log(evaluate("C_ztbabs", [THIN, 0], edges)) / THIN])
    rows = np.vstack([energy, sigma]).T[knots(np.log(energy), np.log(sigma))]
    np.savetxt(TARGET, rows, fmt=["%.8g"] + ["%.5g"] * len(sigma), delimiter=",", header=HEADER)


if __name__ == "__main__":
    main(Path(sys.argv[1]))

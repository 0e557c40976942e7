"""The ways in which a simulated instrument may differ from its description."""

from dataclasses import dataclass, fields, replace
from functools import lru_cache

import numpy as np

from pileflow.arrays import Array
from pileflow.instruments.grids import centres
from pileflow.instruments.instrument import Psf

__all__ = ["Calibration", "radial_weights"]

_MOST_GROWTH = 2.5  # e-folds of the wings over the centre


@dataclass(frozen=True, kw_only=True)
class Calibration:
    """One value, or one per simulated observation. All zeros is the instrument as described.

    Attributes:
        psf_core: Logarithm of the factor on the PSF's core width.
        psf_wings: Added to the PSF's King slope.
        cloud: Logarithm of the factor on the charge cloud's size.
        threshold: Logarithm of the factor on the lower thresholds.
        crowding: Logarithm of the factor on the photons in a frame, at the same total.
        centroid: Distance in arcsec between the source and where the rings expect it.
        contrast: The light curve is raised to the power 1 + contrast, at the same mean.
    """

    psf_core: Array | float = 0.0
    psf_wings: Array | float = 0.0
    cloud: Array | float = 0.0
    threshold: Array | float = 0.0
    crowding: Array | float = 0.0
    centroid: Array | float = 0.0
    contrast: Array | float = 0.0

    def part(self, total: int, rows: slice) -> "Calibration":
        """Arrays for `rows` of `total` observations."""
        values = {field.name: np.broadcast_to(getattr(self, field.name), total) for field in fields(self)}
        return replace(self, **{name: np.array(value[rows], float) for name, value in values.items()})


@lru_cache(maxsize=4)
def _king_profiles(psf: Psf) -> tuple[Array, Array, Array]:
    """Each image's radial weights, and the King profile with the same 50% and 90% radii.

    That profile encloses 1 − (1 + (r/core)²)^(1 − slope). Returns the weights, (r/core)² and the slope.
    """
    weights = psf.weights.sum(axis=3, dtype=float).reshape(-1, len(psf.radii) - 1)
    half, most = np.array([np.interp([0.5, 0.9], np.cumsum(image), psf.radii[1:]) for image in weights]).T
    powers = np.linspace(0.1, 6, 200)
    power = np.interp((most / half) ** 2, (10**powers - 1) / (2**powers - 1), powers)
    middle = centres(psf.radii)
    return weights, (middle / half[:, None]) ** 2 * (2 ** power[:, None] - 1), 1 + 1 / power[:, None]


def radial_weights(psf: Psf, core: Array, wings: Array) -> Array:
    """`[observation, image, radial cell]`: the PSF times the ratio of a changed King profile to its own."""
    weights, squared, slope = _king_profiles(psf)
    changed = (slope + wings[:, None, None]) * np.log1p(squared * np.exp(-2 * core)[:, None, None])
    # Real far wings are flatter than that profile, so its ratio alone could move most photons into them.
    return weights * np.exp(np.minimum(slope * np.log1p(squared) - changed, _MOST_GROWTH))

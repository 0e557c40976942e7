"""Print a built-in's cloud sizes, fitted to the pattern fractions of events that are not piled up.

python tools/fit_clouds.py REFERENCE_FOLDER {swift-xrt,chandra-acis}
"""

import sys
from pathlib import Path

import numpy as np
from astropy.io import fits
from scipy.ndimage import gaussian_filter
from scipy.optimize import least_squares
from scipy.special import ndtr, ndtri, xlogy
from scipy.stats import qmc

DEPTHS = 8
# Event files, the pattern size of each grade (0 if rejected), and the event and split thresholds in keV.
MISSIONS = {
    "swift-xrt": ("swift/*/*", [1, 2, 2, 2, 2, 3, 3, 3, 3, 4, 4, 4, 4], 0.225, 0.112),
    "chandra-acis": ("chandra/m82/*", [1, 0, 2, 2, 2, 0, 3], 0.094, 0.061),
}
KNOTS = np.array([0.9, 1.8, 3, 4.5, 7])
# Below 0.8 keV, hot pixels and partly collected photons outnumber the others in these files.
BANDS = [0.8, 1, 1.3, 1.6, 1.84, 2.2, 2.8, 3.5, 4.3, 5.2, 6.2, 8]
# Events per frame and pixel below which under 2% of them meet another.
SPARSE = 1e-3


def sparse_events(path):
    """Energies and grades of the events in parts of the sky that are faint enough."""
    events, header = fits.getdata(path, "EVENTS", header=True)
    x, y = (np.floor(events[axis] - events[axis].min()).astype(int) for axis in "XY")
    image = np.zeros((x.max() + 1, y.max() + 1))
    np.add.at(image, (x, y), 1)
    good = fits.getdata(path, 2)
    frames = np.sum(good["STOP"] - good["START"]) / header["TIMEDEL"]
    smooth = gaussian_filter(image, 2.5)
    keep = smooth[x, y] / frames < SPARSE
    energy = events["ENERGY"] / 1000 if "energy" in events.names else (events["PI"] + 0.5) / 100
    return np.array([energy[keep], events["GRADE"][keep]])


def fractions(energies, sizes, event, split):
    """Shares of pattern sizes 1 to 4, for a Gaussian cloud that reaches the nearest 2×2 pixels."""
    distance = qmc.Sobol(2, seed=0).random(1024).T[:, :, None, None] / 2
    x, y = ndtr(-distance / sizes) * (distance < 3 * sizes)

    def above(share, threshold):  # smooth, so that the fit has a gradient
        return ndtr((share * energies[:, None] / threshold - 1) / 0.03)

    seen = above((1 - x) * (1 - y), event)
    beside, over, opposite = above(x * (1 - y), split), above(y * (1 - x), split), above(x * y, split)
    both = beside * over
    shares = [(1 - beside) * (1 - over), beside + over - 2 * both, both * (1 - opposite), both * opposite]
    totals = np.array([(share * seen).sum(axis=(0, 1, 2)) for share in shares])
    return totals / totals.sum()


def sizes_at_knots(x):
    """A log-normal spread over depths, with a median and a width at each knot, up to a pixel."""
    median, width = x.reshape(2, -1, 1)
    return np.exp(median + np.exp(width) * ndtri((np.arange(DEPTHS) + 0.5) / DEPTHS)).clip(max=1)


def main(folder, name):
    pattern, size_of_grade, event, split = MISSIONS[name]
    paths = [path for path in sorted(folder.glob(pattern)) if "evt" in path.name and "_uf" not in path.name]
    energy, grade = np.hstack([sparse_events(path) for path in paths])
    size, classes = np.take(size_of_grade, grade.astype(int)), max(size_of_grade)
    band = np.digitize(energy, BANDS)
    bands = range(1, len(BANDS))
    counts = np.array([np.bincount(size[band == n], minlength=classes + 1)[1:] for n in bands])
    typical = [np.quantile(energy[band == n], [1 / 6, 1 / 2, 5 / 6]) for n in bands]

    def expected(x):
        table = sizes_at_knots(x).T
        rows = [
            fractions(e, np.array([np.interp(e, KNOTS, d) for d in table]).T, event, split) for e in typical
        ]
        return np.add.reduceat(rows, range(classes), axis=1) * counts.sum(axis=1, keepdims=True) + 0.1

    def residuals(x):
        model = expected(x)
        deviance = 2 * (model - counts + xlogy(counts, counts / model))
        smoothness = np.diff(x.reshape(2, -1)).ravel() / 0.3
        return np.append(np.sign(counts - model) * np.sqrt(deviance.clip(0)), smoothness)

    best = least_squares(residuals, np.repeat([-2.3, -1.0], len(KNOTS)), diff_step=1e-3, max_nfev=25)
    print(
        f"# {counts.sum()} events; deviance {np.sum(best.fun[: counts.size] ** 2):.0f} in {counts.size} bins"
    )
    for low, seen, model in zip(BANDS, counts, expected(best.x), strict=False):
        print(f"# from {low} keV: {(seen / seen.sum()).round(3)}, model {(model / seen.sum()).round(3)}")
    print(f"energies = {KNOTS.tolist()}\nsizes = [")
    for row in sizes_at_knots(best.x):
        print(f"  {row.round(3).tolist()},")
    print("]")


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2])

"""The plot of `pileflow predict`."""

import numpy as np
from astropy.table import Table
from matplotlib.figure import Figure

from pileflow.report.style import COLOURS, GREY, log_axis, tidy
from pileflow.report.wording import band_text

__all__ = ["prediction_figure"]

_MOST_BIAS = 150  # per cent; beyond it the onset of the bias would be too small to see


def prediction_figure(table: Table) -> Figure:
    """Pile-up, and the bias of a naive fit, against flux."""
    figure, meta, flux = Figure(figsize=(7.2, 6.6), layout="constrained"), table.meta, table["flux"].value
    top, bottom = map(tidy, figure.subplots(2, 1, sharex=True))
    shares = {"lost_fraction": "counts lost", "piled_fraction": "events with more than one photon"}
    for colour, (column, label) in zip(COLOURS, shares.items(), strict=False):
        top.plot(flux, 100 * table[column], "o-", ms=3.5, color=colour, label=label)
    top.axhline(5, color=GREY, lw=0.8, ls=":", label="5%")
    biases = {name[5:]: 100 * table[name].value for name in table.colnames if name.startswith("bias_")}
    for index, (name, bias) in enumerate(biases.items()):
        line = "-" if index < len(COLOURS) else "--"
        bottom.plot(flux, bias, marker="o", ls=line, ms=3.5, color=COLOURS[index % len(COLOURS)], label=name)
    bottom.axhline(0, color=GREY, lw=0.8)
    if np.nanmax(list(biases.values())) > _MOST_BIAS:
        bottom.set_ylim(-105, _MOST_BIAS)
    log_axis(bottom, "x", flux.min() / 1.5, flux.max() * 1.5)
    top.set(ylabel="pile-up (%)", ylim=(0, None))
    bottom.set(xlabel=f"flux in {band_text(meta['band'])} (erg/cm²/s)", ylabel="bias of a naive fit (%)")
    for axes in (top, bottom):
        axes.legend(frameon=False, loc="best")
    truth = ", ".join(f"{name} = {value}" for name, value in meta["truth"].items())
    title = f"{meta['instrument']}, within {meta['radius']:g}″\n{meta['model']}: {truth}"
    top.set_title(title, fontsize=10, wrap=True, parse_math=False)
    return figure

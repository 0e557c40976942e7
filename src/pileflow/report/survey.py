"""The overview page of a survey."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from pileflow.arrays import Array
from pileflow.checks.pileup import FLAG_FROM
from pileflow.report.page import embed, render
from pileflow.report.style import COLOURS, GREY, tidy
from pileflow.spectra import Source

__all__ = ["overview_page"]

_MOST_LISTED = 500
_LEVELS = ("q16", "q84")


def _figure(columns: Mapping[str, Array], fitted: Array) -> Figure:
    figure = Figure(figsize=(7, 3.4), layout="constrained")
    axes = tidy(figure.subplots())
    groups = {"checks passed": (columns["fit_ok"], "o"), "a check failed": (~columns["fit_ok"], "x")}
    for (label, (chosen, marker)), colour in zip(groups.items(), COLOURS, strict=False):
        rate, lost = columns["rate"][fitted & chosen], 100 * columns["lost_fraction"][fitted & chosen]
        axes.plot(rate, lost, marker, markersize=3.5, alpha=0.7, color=colour, label=label)
    axes.axhline(100 * FLAG_FROM, color=GREY, linestyle="--", linewidth=1, label="flagged from here")
    axes.set(xscale="log", xlabel="corrected rate (counts/s)", ylabel="counts lost to pile-up (%)")
    axes.legend(frameon=False, fontsize=9, loc="upper left")
    return figure


def overview_page(
    columns: Mapping[str, Array],
    source: Source,
    *,
    flagged: Sequence[int],
    reports: Mapping[int, str],
    failures: Mapping[int, str],
) -> str:
    """The flagged sources, the doubtful fits, and the rows that were not fitted.

    Arguments:
        flagged: Row indices, in the order to list them.
        reports: For each row that has a report, its address.
        failures: For a row whose report could not be made, the reason.
    """
    fitted = columns["status"] == "ok"
    units = {name: source.units[name] for name in source.free} | {"rate": "counts/s"}

    def entry(index: int) -> dict[str, Any]:
        row = {name: values[index] for name, values in columns.items()}
        values = [{"median": row[name]} | {q: row[f"{name}_{q}"] for q in _LEVELS} for name in units]
        return row | {
            "number": index + 1,
            "posterior": values,
            "report": reports.get(index),
            "failure": failures.get(index),
        }

    def section(indices: Sequence[int]) -> dict[str, Any]:
        listed = [i for place, i in enumerate(indices) if place < _MOST_LISTED or i in reports]
        return {"total": len(indices), "rows": list(map(entry, listed))}

    return render(
        "survey.html",
        model=str(source.model),
        units=units,
        total=len(fitted),
        fitted=int(fitted.sum()),
        passed=int(columns["fit_ok"].sum()),
        threshold=FLAG_FROM,
        bands=sorted(set(zip(columns["band_low"][fitted], columns["band_high"][fitted], strict=True))),
        figure=embed(_figure(columns, fitted)) if fitted.any() else None,
        flagged=section(flagged),
        doubtful=section(np.flatnonzero(fitted & ~columns["fit_ok"] & ~columns["piled_up"]).tolist()),
        unfitted=section(np.flatnonzero(~fitted).tolist()),
    )

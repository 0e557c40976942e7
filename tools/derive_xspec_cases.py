"""Record XSPEC's answers for the components that the reference folder has no cases of.

Usage: PYTHONPATH=tests python tools/derive_xspec_cases.py
"""

import json
import tempfile
from pathlib import Path

import numpy as np
from spectra.table_files import table_hdus
from xspec_library import evaluate, evaluate_table

from pileflow.arrays import Array

TARGET = Path(__file__).parents[1] / "tests" / "spectra" / "xspec_cases.json"
EDGES = np.geomspace(0.1, 15, 1001)
EVERY = 20
BUILT_IN = [
    ("bbody", "xsblbd_", [0.3]),
    ("bbodyrad", "xsbbrd_", [1]),
    ("diskbb", "xsdskb_", [0.8]),
    ("bremss", "xsbrms_", [3]),
    ("compST", "compst_", [2, 10]),
    ("compST", "compst_", [3, 40]),
    ("compST", "compst_", [20, 3]),
    ("compST", "compst_", [50, 0.5]),
    ("bknpower", "C_brokenPowerLaw", [1, 2, 3]),
    ("logpar", "C_logpar", [2, 0.4, 3]),
    ("gaussian", "C_gaussianLine", [6.7, 0.05]),
    ("gaussian", "C_gaussianLine", [0.5, 1]),
    ("tbabs", "C_tbabs", [0.3]),
    ("ztbabs", "C_ztbabs", [0.3, 0]),
    ("ztbabs", "C_ztbabs", [1, 0.3]),
    ("pcfabs", "xsabsp_", [5, 0.7]),
    ("tbpcf", "C_tbpcf", [5, 0.7, 0.3]),
    ("edge", "xsedge_", [0.87, 2]),
]
TABLES = [
    ({"additive": True}, [0.8, 2, 0.5, 0]),
    ({"additive": True}, [1.7, 0.4, 2, 0.4]),
    ({"additive": True, "ESCALE": True}, [1.7, 5, 0, 1.3, 0.1]),
    ({"additive": False}, [0.8, 2, 0.5, 0.4]),
    ({"additive": False, "LOELIMIT": 0.2, "HIELIMIT": 0.7}, [1.2, 7, 1, 0]),
]


def sampled(values: Array) -> list[float]:
    return [float(f"{value:.7g}") for value in values[::EVERY]]


def main(folder: Path) -> None:
    cases = [
        {"model": name, "parameters": parameters, "values": sampled(evaluate(symbol, parameters, EDGES))}
        for name, symbol, parameters in BUILT_IN
    ]
    for i, (keywords, parameters) in enumerate(TABLES):
        table_hdus(**keywords).writeto(path := folder / f"{i}.fits")
        values = evaluate_table(path, parameters, EDGES, additive=keywords["additive"])
        cases.append(
            {"model": "table", "file": keywords, "parameters": parameters, "values": sampled(values)}
        )
    about = f"XSPEC's library, HEASoft 6.35.1, abund wilm: every {EVERY}th of 1000 log bins over 0.1-15 keV"
    rows = ",\n".join(map(json.dumps, cases))
    TARGET.write_text(f'{{"about": "{about}", "cases": [\n{rows}\n]}}\n')


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))

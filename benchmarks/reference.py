"""Fit the reference observations through the command line, and print each answer, time and peak memory.

    python benchmarks/reference.py DATA OUT [CASE ...]

DATA is the folder of reference data. Results go to OUT/CASE; a case that is there is only printed.
"""

import argparse
import csv
import json
import os
import subprocess
import sys
import time
from pathlib import Path

SWIFT_RMF = "--rmf swift/responses/swxpc0to12s6_20130101v014.rmf.gz"
ORION = "chandra/orion/orion_evt2.fits --arf chandra/ngc4258/arf.fits --rmf chandra/ngc4258/rmf.fits"
PKS0447 = "erosita/pks0447/em01_072135_820_SourceSpec_00001_c010.fits"
PKS2155 = "swift/pks2155/sw00030795038xpcw3po"
POWER_LAW = "--model tbabs*powerlaw"


def cases(data):
    """Each case's arguments, with paths relative to the data, and its true values if they are known."""
    found = {}
    with (data / "sixte/events/truth.csv").open() as file:
        for row in csv.DictReader(file):
            name, truth = row["file"].split(".")[0], {k: float(v) for k, v in list(row.items())[4:] if v}
            where = f"sixte/events/{row['file']} --ra {row['ra']} --dec {row['dec']}"
            found[name] = f"{where} --instrument sixte/instrument --model {row['model']}", truth
            found[f"{name}-built-in"] = found[name][0].replace("sixte/instrument", "erosita"), truth
    found["crater-tail"] = found["crater"][0].replace("bbody", "(bbody+powerlaw)"), found["crater"][1]
    real = {
        "pks0447": f"{PKS0447} {POWER_LAW}",
        "pks0447-no-patterns": f"{PKS0447} {POWER_LAW} --no-patterns",
        "pks2155": f"{PKS2155}_cl.evt.gz --ra 329.7176 --dec -30.2264 --arf {PKS2155}sr.arf "
        f"{SWIFT_RMF} {POWER_LAW}",
        "at2019ehk": f"swift/at2019ehk/sw00011337002xpcw3po_cl.evt.gz "
        f"--ra 185.7326 --dec 15.8239 {POWER_LAW}",
        "ngc4258": "chandra/ngc4258/source_bin10.pi --radius 2.06 --model wabs*powerlaw",
        "orion-crater": f"{ORION} --ra 83.81866 --dec -5.38962 {POWER_LAW}",
        "orion-mild": f"{ORION} --ra 83.82485 --dec -5.37924 {POWER_LAW}",
        "m82": f"chandra/m82/evt2.fits --ra 148.9591 --dec 69.6796 {POWER_LAW}",
    }
    for path in sorted(data.glob("swift/grb221009a/sw*.evt*")):
        name = path.name[2:7]
        files = f"{path.relative_to(data)} --exposure-map swift/grb221009a/sw{name}_ex.img.gz"
        real[f"grb-{name}"] = (
            f"{files} --ra 288.2645 --dec 19.7734 --arf swift/responses/pc_2016.arf {SWIFT_RMF} {POWER_LAW}"
        )
        real[f"grb-{name}-halo"] = real[f"grb-{name}"] + " --halo"
    return found | {name: (arguments, {}) for name, arguments in real.items()}


def timed(arguments, cwd=None):
    """Run pileflow; the seconds on the clock and on the processors, and the peak memory in GB."""
    start = time.perf_counter()
    command = [Path(sys.executable).with_name("pileflow"), *map(str, arguments)]
    process = subprocess.Popen(command, cwd=cwd, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(f"pileflow {' '.join(map(str, arguments))} failed")
    return time.perf_counter() - start, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1e6


def describe(summary, truth):
    fit, pileup = summary["fit"], summary["pileup"]
    how = "shipped estimator" if summary["provenance"]["estimator"] else "trained"
    yield f"{how}, ok {fit['ok']}, p {fit['p_value']:.3f}, lost {pileup['lost_fraction']:.1%}"
    excised = summary["cross_check"]["parameters"]
    for name, row in (summary["parameters"] | {"rate": summary["rate"]}).items():
        text = f"{name} {row['median']:.4g} ± {(row['q84'] - row['q16']) / 2:.2g}"
        if name in truth:
            side = row["q84"] if truth[name] > row["median"] else row["q16"]
            text += f" ({(row['median'] - truth[name]) / abs(side - row['median']):+.1f}σ)"
        if other := excised.get(name):
            text += f"; excised {other['median']:.4g} ± {(other['q84'] - other['q16']) / 2:.2g}"
        yield text
    rings = zip(
        pileup["observed_by_ring"], pileup["expected_by_ring"], pileup["rejected_by_ring"], strict=True
    )
    yield "data/model (rejected) " + " ".join(f"{a:.0f}/{b:.0f} ({c:.1%})" for a, b, c in rings)
    yield from (f"! {warning[:150]}" for warning in summary["warnings"])


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("data", type=Path)
    parser.add_argument("out", type=lambda text: Path(text).resolve())
    parser.add_argument("cases", nargs="*")
    options = parser.parse_args()
    known = cases(options.data)
    for name in options.cases or known:
        (arguments, truth), folder, cost = known[name], options.out / name, ""
        if not (folder / "summary.json").exists():
            cost = "{:.0f} s, {:.0f} CPU-s, {:.2f} GB".format(
                *timed(["fit", *arguments.split(), "--out", folder], options.data)
            )
        summary = json.loads((folder / "summary.json").read_text())
        print(f"{name}: {cost}", *describe(summary, truth), sep="\n    ", flush=True)


if __name__ == "__main__":
    main()

import re
from pathlib import Path

import pileflow

DOCS = Path(__file__).parents[2] / "docs"


def test_the_tutorial_runs_from_an_event_file_to_a_table(run, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names, printed = {}, ""
    for language, block in re.findall(
        r"^```(\w+)\n(.*?)^```", (DOCS / "tutorial.md").read_text(), re.S | re.M
    ):
        if language == "python":
            exec(block, names)
        for line in block.replace("\\\n", "").splitlines() if language == "sh" else ():
            done = run(line.removeprefix("pileflow "))
            assert done.code == 0, done.err
            printed += done.out
    result = pileflow.load("nova")
    assert result.ok and result.summary["pileup"]["flag"]
    for name, truth in {"flux": 3e-10, "nH": 0.5, "kT": 0.1}.items():
        low, high = result[name].interval(0.9973)
        assert low < truth < high
    assert r"\begin{table}" in printed and "radius" in Path("table.tex").read_text()


def test_the_api_page_names_every_export():
    page = (DOCS / "api.md").read_text()
    for name in pileflow.__all__:
        assert getattr(pileflow, name) and name in page

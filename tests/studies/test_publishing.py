import csv
import io

from PIL import Image

from nmax.reports import study, study_figures
from nmax.studies import statistics

NAMES = [r"=a|b_\input{x}", "[<script>$x^$", "_hidden", "日本語"]


def summary():
    def variant(name, accuracies):
        curves = {"val_accuracy": {"mean": [0.5, 0.99], "std": [0.1, 0.1]}}
        about = {"folder": "variant-1", "diverged": 0, "parameters": 1234, "seconds": 2.0, "lr": 1e-5, "tuning": []}
        about |= {"trained_noise": 0, "noise_curve": [], "learning_curves": curves, "accuracies": accuracies}
        return {"name": name, **statistics.estimate(accuracies), **about}

    first, *others = variants = [variant(name, [0.9, 0.92 - i / 100]) for i, name in enumerate(NAMES)]
    comparisons = [statistics.compare(other["accuracies"], first["accuracies"], 3, 1000) for other in others]
    about = {"data": "<i>", "seeds": 2, "folds": None, "runs": ["seed-0", "seed-1"], "devices": ["cpu:0"]}
    return about | {"variants": variants, "comparisons": comparisons, "remarks": ["Of <script>\n\\input{y}."]}


def test_a_name_stays_text_in_every_file(monkeypatch):
    keys, save = [], study_figures._saved
    monkeypatch.setattr(study_figures, "_saved", lambda plot: keys.append(plot.get_legend()) or save(plot))
    files = study.files(summary(), "report.html")
    assert r"| =a\|b\_\\input{x} | 91.00 | 1.41 | 78.29 to 100.00 |" in files["table.md"]
    assert "<script>" not in files["table.md"] + files["report.html"]
    assert (
        r"=a$|$b\_\textbackslash{}input\{x\} & $91.00 \pm 1.41$ &  &  &  & $1{,}234$ & $2.0$ \\" in files["table.tex"]
    )
    assert r"{[}$<$script$>$\$x\textasciicircum{}\$ & $90.50 \pm 0.71$ & $-0.50$ & $[" in files["table.tex"]
    assert "\n% \\input{y}.\n" in files["table.tex"]
    rows = list(csv.DictReader(io.StringIO(files["table.csv"])))
    assert [row["variant"] for row in rows] == ["'" + NAMES[0], *NAMES[1:]]
    assert float(rows[1]["difference"]) < 0 < float(rows[1]["p_value"]) <= 1
    assert [text.get_text() for text in keys[-1].get_texts()] == [*NAMES[:3], "variant 4"]
    for stem in ("accuracy", "differences", "curves"):
        assert b"/Type3" not in files[f"{stem}.pdf"]
        assert Image.open(io.BytesIO(files[f"{stem}.png"])).width > 1000
    assert files["noise.pdf"] is None

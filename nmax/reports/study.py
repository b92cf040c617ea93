"""All that a study shows of its summary: the page, the tables and the figures."""

from collections import defaultdict

from nmax.reports import pages, study_figures, study_tables
from nmax.reports.study_tables import Summary

TABLES = {"table.md": study_tables.markdown, "table.tex": study_tables.latex, "table.csv": study_tables.csv}


def files(summary: Summary, page: str) -> dict[str, str | bytes | None]:
    """The contents of each file by its name; `None` for a figure that no longer applies."""
    found: dict[str, str | bytes | None] = {name: write(summary) for name, write in TABLES.items()}
    sections = defaultdict(list)
    for stem, drawn in study_figures.draw(summary).items():
        found |= {f"{stem}.{format}": drawn.files[format] if drawn else None for format in study_figures.FORMATS}
        if drawn:
            sections[drawn.section].append((stem, pages.file_address("png", drawn.files["png"]), drawn.caption))
    header, *rows = study_tables.cells(summary)
    return found | {page: pages.render("study.html", summary=summary, header=header, rows=rows, sections=sections)}

"""The elements of a report page. All text in them is escaped when the page is written."""

import csv
import io
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import jinja2

from ar4e.runs.files import write_atomically


@dataclass
class Picture:
    """An image with its alternative text, and a caption to show below it."""

    description: str
    source: str  # a data URI: scripts in an SVG do not run when it is shown as an image
    caption: str = ""


@dataclass
class Table:
    """Rows of values under named columns."""

    columns: list[str]
    rows: list[list[Any]]

    def write_csv(self, path: Path) -> None:
        """Write the table so that a spreadsheet reads every string as text."""
        text = io.StringIO()
        writer = csv.writer(text, lineterminator="\n")
        writer.writerows(map(_format_csv_cell, row) for row in (self.columns, *self.rows))
        write_atomically(path, text.getvalue())


@dataclass
class Finding:
    """A problem of a run, the measurement that shows it, and what to try."""

    title: str
    evidence: str
    advice: str
    is_stuck: bool = True  # False if more training may be all that the run needs


@dataclass
class Section:
    """A part of a page under one heading. A section with no content is omitted."""

    title: str
    note: str = ""
    pictures: list[Picture] = field(default_factory=list)
    table: Table | None = None
    facts: dict[str, Any] = field(default_factory=dict)
    large_pictures: bool = False
    findings: list[Finding] = field(default_factory=list)

    @property
    def has_content(self) -> bool:
        return any((self.pictures, self.facts, self.findings, self.table and self.table.rows))


def write_page(
    output_directory: Path,
    title: str,
    subtitle: str,
    headlines: dict[str, Any],
    sections: list[Section],
) -> Path:
    """Write `report.html`, with the `headlines` above the sections, and return its path."""
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("ar4e.report", ""), autoescape=True, trim_blocks=True
    )
    templates.filters["cell"] = _format_cell
    html = templates.get_template("page.html").render(
        title=title,
        subtitle=subtitle,
        headlines=headlines,
        sections=[section for section in sections if section.has_content],
    )
    path = output_directory / "report.html"
    write_atomically(path, html)
    return path


def format_count(count: float) -> str:
    """Abbreviate a count, as in "500k" and "1.5M"."""
    for unit, suffix in ((1e6, "M"), (1e3, "k")):
        if count >= unit:
            return f"{count / unit:.4g}{suffix}"
    return f"{count:.0f}"


def _format_cell(value: Any) -> str:
    if value is None:
        return "–"
    if isinstance(value, float):
        return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.3g}"
    return f"{value:,}" if isinstance(value, int) else str(value)


def _format_csv_cell(value: Any) -> Any:
    # A spreadsheet evaluates a cell with one of these prefixes, unless an apostrophe precedes it.
    if isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@")):
        return f"'{value}"
    return f"{value:.6g}" if isinstance(value, float) else value

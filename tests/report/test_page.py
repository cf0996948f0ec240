"""Pages and tables."""

from pathlib import Path

from helpers import read_csv_rows

from ar4e.report.page import Finding, Picture, Section, Table, format_count, write_page


def test_every_text_is_escaped_and_empty_sections_are_omitted():
    text = '"><script>'
    section = Section(
        text,
        text,
        [Picture(text, "data:,", text)],
        Table([text], [[text]]),
        {text: text},
        findings=[Finding(text, text, text)],
    )
    sections = [section, Section("Empty", "A note", table=Table(["column"], []))]
    page = write_page(Path(), text, text, {text: text}, sections).read_text()
    assert page.count("&#34;&gt;&lt;script&gt;") == 16
    assert "<script" not in page and "Empty" not in page


def test_csv_strings_are_not_formulas():
    Table(["name", "value"], [["=1+1", -1.5], [" @x", None]]).write_csv(Path("table.csv"))
    assert read_csv_rows("table.csv") == [
        {"name": "'=1+1", "value": "-1.5"},
        {"name": "' @x", "value": ""},
    ]


def test_counts_are_abbreviated():
    assert [*map(format_count, (0, 950.4, 500_000, 1_500_000))] == ["0", "950", "500k", "1.5M"]

"""The tables and figures of a study's report."""

import html
import re
from pathlib import Path
from unittest.mock import Mock

import numpy as np
import pytest
from helpers import TESTS, read_csv_rows
from study_helpers import disable_figures, write_result

from ar4e import Ar4eError
from ar4e.report import write_report
from ar4e.report.study_figures import FigureText, Series, plot_learning_curves
from ar4e.study import read_study

MARKUP = "=1+$x$<script>document.title='ran'</script>"
VARIANTS = {"ours": {}, "plain": {"bonus": "none"}}
OUT = Path("out")


def store_study(study, get_result=lambda run: {}):
    for run in study.entries:
        write_result(run, OUT, **get_result(run))
    study.write(OUT)


def read_table(name):
    return read_csv_rows(OUT / "tables" / f"{name}.csv")


def read_figure_texts(name):
    """Matplotlib writes each text as a comment beside its outline."""
    return re.findall("<!-- (.*) -->", (OUT / "figures" / f"{name}.svg").read_text())


def test_user_names_stay_text_in_the_page_and_the_spreadsheet():
    study = read_study("poster", seeds=[0, 1], only=["ar4e/dense"])
    for run in study.entries:
        run.variant = study.name = MARKUP
    store_study(study)
    page = write_report(OUT).read_text()
    assert "<script" not in page and html.unescape(re.search("<h1>(.*)</h1>", page)[1]) == MARKUP
    (cell,) = read_table("cells")
    assert cell["variant"] == f"'{MARKUP}" and cell["seeds"] == "2"
    assert cell["success_sd_over_seeds"] == "0"
    assert read_table("losses")[-1]["poster_%"] == "87.13"
    assert (OUT / "figures/curves-1-dense.pdf").read_bytes().startswith(b"%PDF")


def test_poster_report_has_a_figure_for_each_comparison():
    store_study(read_study("poster", seeds=[0], only=["sparse", "ar4e/dense"]))
    write_report(OUT)
    legends = {}
    for figure in (OUT / "figures").glob("*.svg"):
        svg = figure.read_text()
        legends[re.search("<!-- Success on (.*) -->", svg)[1]] = re.findall(r"(\S+) \(1 seed", svg)
    losses = ["forward-only", "inverse-only", "regression+inverse", "triplet+inverse"]
    assert legends == {
        "dense": ["ar4e"],
        "sparse": ["ar4e", "icm", "none"],
        "sparse, by loss": ["ar4e", *losses],
        "sparse, during pre-training": ["ar4e", "pretraining"],
        "sparse, after pre-training": ["ar4e", "pretrain-500k", "pretrain-2M", "pretrain-10M"],
    }
    published = read_csv_rows(TESTS.parent / "results/poster.csv")
    assert list(read_table("runs")[0]) == [*published[0], "first_reward_step"]


def test_two_agreeing_seeds_give_no_interval_of_zero_width(monkeypatch):
    disable_figures(monkeypatch)
    study = read_study({"variants": VARIANTS, "baseline": "plain"}, seeds=[0, 1])
    store_study(study, lambda run: {"success_rate": float(run.variant == "ours")})
    write_report(OUT)
    limits = [
        float(row[f"success_{end}"]) for row in read_table("cells") for end in ("low", "high")
    ]
    assert limits == pytest.approx([0.16, 1, 0, 0.84], abs=0.02)
    assert {row["iqm_low"] for row in read_table("cells") + read_table("aggregates")} == {""}
    (improvement,) = read_table("improvement")
    assert (improvement["probability"], improvement["probability_low"]) == ("1", "")


@pytest.mark.parametrize(
    ("seed_count", "band_name", "lower_limit"), [(2, "range", 1), (20, "95%", 0.83)]
)
def test_band_is_an_interval_only_with_enough_seeds(seed_count, band_name, lower_limit):
    curves = [(np.array([0, 100]), np.ones(2))] * seed_count
    figure = plot_learning_curves([Series("_a", "red", curves)], FigureText("t", "x", "y"), True)
    (legend,) = figure.legends
    assert band_name in legend.get_title().get_text()
    assert legend.get_texts()[0].get_text() == f"_a ({seed_count} seeds)"
    band = figure.axes[0].collections[0].get_paths()[0].vertices[:, 1]
    assert band.min() == pytest.approx(lower_limit, abs=0.02)


def test_tasks_are_normalized_and_compared_with_the_baseline(monkeypatch):
    disable_figures(monkeypatch)

    def get_result(run):
        score = (run.seed + 3 * (run.variant == "ours")) / 10  # 0.3 to 0.7, against 0 to 0.4
        if run.env == "dense":
            return {"success_rate": score, "solved_at_step": 900 if score > 0.45 else None}
        return {"success_rate": None, "mean_return": 100 * score}

    grid = {"env": ["dense", "CartPole-v1"], "seed": range(5)}
    store_study(read_study({"grid": grid, "variants": VARIANTS}), get_result)
    write_report(OUT, baseline="plain")
    assert [list(row.values()) for row in read_table("normalization")] == [
        ["dense", "success_rate", "0", "1"],
        ["CartPole-v1", "mean_return", "0", "70"],
    ]
    probabilities = {row["env"]: row["probability"] for row in read_table("improvement")}
    assert probabilities == {"dense": "0.92", "CartPole-v1": "0.92", "(all)": "0.92"}
    solved = [(row["solved"], row["median_steps_to_solved"]) for row in read_table("cells")]
    assert solved == [("3", "900"), ("", ""), ("0", ""), ("", "")]

    write_report(OUT, score_ranges={"CartPole-v1": (0, 100)})
    ours, plain = read_table("aggregates")
    assert (ours["iqm"], plain["iqm"], ours["runs"]) == ("0.5", "0.2", "10")
    assert 0 < float(ours["iqm_low"]) < 0.4 and 0.6 < float(ours["iqm_high"]) < 1
    assert read_table("improvement") == []


def test_steps_to_the_first_reward_are_censored_and_unknown_in_earlier_formats(monkeypatch):
    disable_figures(monkeypatch)

    def get_result(run):
        step = (100, 300, None)[run.seed]
        return {"first_reward_step": step} if run.variant == "ours" or step else {}

    store_study(read_study({"variants": VARIANTS}, seeds=range(3)), get_result)
    write_report(OUT)
    assert [row["median_steps_to_first_reward"] for row in read_table("cells")] == ["300", ""]
    assert {row["first_reward_step"] for row in read_table("runs")} == {"100", "300", ""}


def test_solved_curves_are_averaged_over_three_tasks(monkeypatch):
    monkeypatch.setattr("ar4e.report.study_page._FigureWriter._write_learning_curves", Mock())
    table = {"grid": {"env": ["dense", "sparse", "very-sparse"]}}
    store_study(read_study(table), lambda run: {"solved_at_step": 200 * len(run.env)})
    write_report(OUT)
    assert {"episodic (3 tasks)", "1k"} <= set(read_figure_texts("solved-1-all-tasks"))


def test_options_come_from_the_study_and_from_the_call():
    options = {"title": "Goal in {env}", "xlabel": "Frames", "labels": {"ours": "Ours"}}
    table = {"env": "dense", "variants": VARIANTS, "baseline": "plain", "report": options}
    store_study(read_study(table, seeds=range(5)), lambda run: {"solved_at_step": 500 + run.seed})
    write_report(OUT, measure="return", labels=[("plain", "PPO")], size=(4, 3))
    expected = {"Goal in dense", "Frames", "Mean return", "Ours (5 seeds)", "PPO (5 seeds)"}
    assert expected <= set(read_figure_texts("curves-1-dense"))
    assert "Improvement over PPO" in read_figure_texts("improvement-1")
    figures = list((OUT / "figures").glob("*.svg"))
    assert len(figures) == 4
    assert all('width="288pt" height="216pt"' in path.read_text() for path in figures)


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"baseline": "icm"}, "baseline names 'icm', but the study has 'ours', 'plain'"),
        ({"labels": {"our": "x"}}, "labels names 'our'"),
        ({"measure": "speed"}, "measure='speed' is invalid"),
        ({"size": (0, 3)}, r"size=\(0, 3\) is invalid"),
    ],
)
def test_invalid_option_is_named(options, expected):
    store_study(read_study({"variants": VARIANTS}))
    with pytest.raises(Ar4eError, match=expected):
        write_report(OUT, **options)


def test_study_without_results_has_a_report():
    OUT.mkdir()
    read_study({"variants": VARIANTS, "baseline": "plain"}).write(OUT)
    assert "0 of 2" in write_report(OUT).read_text()

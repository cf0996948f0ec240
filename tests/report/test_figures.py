"""Curves over steps."""

import re

import numpy as np
import pytest

from ar4e.report.figures import MAX_CURVE_POINTS, CurveRenderer, downsample_curve, use_style


def test_downsampling_averages_adjacent_values_and_skips_gaps():
    steps = np.arange(4.0 * MAX_CURVE_POINTS)
    result_steps, values = downsample_curve(steps, np.where(steps % 2, np.nan, steps))
    assert result_steps.tolist() == steps[2::4].tolist() and values.tolist() == steps[1::4].tolist()


@pytest.mark.parametrize("values", [[0.0], [0.0025, 0.0025], [-1e-9, 3e-9], [1e9, 1e9 + 1]])
def test_tick_labels_are_distinct_at_any_scale(values):
    curve = np.arange(1000, 1000 + len(values)), np.array(values)
    with use_style():
        svg = CurveRenderer(1001, None).render("Title", curve, is_fraction=False).decode()
    labels = re.findall(r"<text[^>]*text-anchor: end[^>]*>([^<]*)</text>", svg)
    assert len(set(labels)) == len(labels) >= 2


def test_chart_does_not_depend_on_the_charts_before_it():
    curve, renderer = (np.array([1, 9]), np.array([3.0, 70])), CurveRenderer(9, 4)
    with use_style():
        expected = renderer.render("Return", curve, is_fraction=False)
        renderer.render("Success", (np.array([5]), np.array([0.5])), is_fraction=True)
        assert renderer.render("Return", curve, is_fraction=False) == expected

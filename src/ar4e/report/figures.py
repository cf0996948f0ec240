"""The style of all figures, and curves over training steps."""

import base64
import io
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

import matplotlib as mpl
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from ar4e.report.page import Picture, format_count

Curve = tuple[np.ndarray, np.ndarray]  # steps and values

# Okabe and Ito's palette, which color-blind readers can distinguish.
COLORS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000", "#888888")
MAX_CURVE_POINTS = 200
MAX_TITLE_LENGTH = 40


@contextmanager
def use_style() -> Iterator[None]:
    """Apply the reports' Matplotlib settings within the block."""
    settings: dict = {
        "font.size": 9,
        "text.parse_math": False,  # users' names may contain dollar signs
        "axes.spines.top": False,
        "axes.spines.right": False,
        "axes.titlelocation": "left",
        "axes.titlesize": 10,
        "axes.titley": 1.0,
        "svg.hashsalt": "ar4e",
        "pdf.fonttype": 42,  # publishers reject the default Type 3 fonts
    }
    with mpl.rc_context(settings), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        yield


def render_figure(figure: Figure, file_format: str) -> bytes:
    """Return a figure as "svg" or "pdf", with no date, so that equal data gives equal bytes."""
    buffer = io.BytesIO()
    metadata = {"Date": None} if file_format == "svg" else {"CreationDate": None}
    figure.savefig(buffer, format=file_format, metadata=metadata)
    return buffer.getvalue()


def make_picture(description: str, svg: bytes, caption: str = "") -> Picture:
    """Embed an SVG in a page, with `description` as its alternative text."""
    source = "data:image/svg+xml;base64," + base64.b64encode(svg).decode()
    return Picture(description, source, caption)


def downsample_curve(steps: np.ndarray, values: np.ndarray) -> Curve:
    """Average adjacent finite values into at most `MAX_CURVE_POINTS`, each at its last step."""
    is_finite = np.isfinite(values)
    steps, values = steps[is_finite], values[is_finite]
    if len(steps) <= MAX_CURVE_POINTS:
        return steps, values
    edges = np.linspace(0, len(steps), MAX_CURVE_POINTS + 1).astype(int)
    return steps[edges[1:] - 1], np.add.reduceat(values, edges[:-1]) / np.diff(edges)


def format_step_axes(axes: Axes, title: str, is_fraction: bool) -> None:
    """Label axes that have steps on x, and values or fractions from 0 to 1 on y."""
    axes.set(title=title, xlabel="steps")
    axes.set_xlim(left=0)
    axes.xaxis.set(major_locator=MaxNLocator(5), major_formatter=lambda x, _: format_count(x))
    axes.yaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 2.5, 5, 10]))
    axes.grid(axis="y", color="#e6e9ed")
    axes.set_axisbelow(True)
    if is_fraction:
        axes.set_ylim(-0.02, 1.02)
        axes.yaxis.set_major_formatter(PercentFormatter(1, decimals=0))


class CurveRenderer:
    """Draws one run's curves. They share one figure, as creating it costs more than drawing it.

    Args:
        last_step: The end of the step axis.
        first_reward_step: The step to mark with a dashed line, if any.
    """

    def __init__(self, last_step: float, first_reward_step: int | None) -> None:
        self._figure = Figure((3.8, 2.4))
        self._axes = axes = self._figure.add_axes((0.17, 0.18, 0.78, 0.7))
        (self._line,) = axes.plot([], [], color=COLORS[0])
        format_step_axes(axes, "", is_fraction=False)
        axes.set_xlim(0, last_step * 1.02)
        # Fixed coordinates spare Matplotlib from measuring the tick labels at every draw.
        axes.xaxis.set_label_coords(0.5, -0.16)
        axes.yaxis.set_label_coords(0, 0.5)
        if first_reward_step is not None:
            is_left = first_reward_step < last_step / 2
            axes.axvline(first_reward_step, color=COLORS[1], linestyle="--", linewidth=0.9)
            axes.text(
                first_reward_step + last_step * (0.015 if is_left else -0.015),
                0.99,
                "first reward",
                transform=axes.get_xaxis_transform(),
                horizontalalignment="left" if is_left else "right",
                verticalalignment="top",
                color=COLORS[1],
                fontsize=8,
            )

    def render(self, title: str, curve: Curve, is_fraction: bool) -> bytes:
        """Return the SVG of a curve that has at least one point."""
        axes, values = self._axes, curve[1]
        self._line.set(data=curve, marker="o" if len(values) == 1 else "")
        axes.set_title(title if len(title) <= MAX_TITLE_LENGTH else f"{title[:MAX_TITLE_LENGTH]}…")
        low, high = (0, 1) if is_fraction else (values.min(), values.max())
        # The minimum span keeps the four-digit tick labels distinct.
        span = max(high - low, 0.1 * max(abs(low), abs(high))) or 1
        middle = (low + high) / 2
        axes.set_ylim(middle - 0.53 * span, middle + 0.6 * span)  # the marker's label is on top
        axes.yaxis.set_major_formatter(
            PercentFormatter(1, decimals=0)
            if is_fraction
            else lambda y, _: f"{y if abs(y) > 1e-9 * span else 0:.4g}"
        )
        return render_inline_svg(self._figure)


def render_inline_svg(figure: Figure) -> bytes:
    """Return an SVG whose text the browser sets, which is smaller and faster than outlines."""
    with mpl.rc_context({"svg.fonttype": "none"}):
        return render_figure(figure, "svg")

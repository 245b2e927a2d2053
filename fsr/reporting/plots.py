"""Plots as SVG data URIs, for an `<img>` of a self-contained page. Every label is plain text."""

import io
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from numpy.typing import ArrayLike
from scipy.special import ndtri

from fsr.metrics.biometric import ErrorCurve
from fsr.reporting.html import encode_data_uri
from fsr.reporting.tables import make_printable

# Okabe and Ito's palette, which stays distinct under colour blindness.
COLORS = ("#555555", "#e69f00", "#0072b2", "#009e73", "#d55e00", "#cc79a7", "#56b4e9")
LINE_STYLES = ("-", "--", ":", "-.")
MARKERS = "osD^vP"
DET_TICKS = (0.01, 0.1, 1, 5, 20, 50, 80, 95)
STYLE = {
    "svg.fonttype": "none",  # The browser has the fonts for every script.
    "svg.hashsalt": "fsr",
    "text.parse_math": False,
    "text.usetex": False,
    "font.size": 9,
    "axes.grid": True,
    "axes.axisbelow": True,
    "grid.color": "#e4e4e4",
    "axes.spines.top": False,
    "axes.spines.right": False,
}


@contextmanager
def create_axes(title: str, x_label: str, y_label: str) -> Iterator[Axes]:
    """Yield axes in the report's style. Call `encode_plot` inside the block."""
    with matplotlib.rc_context(STYLE), warnings.catch_warnings():  # type: ignore[arg-type]
        warnings.filterwarnings("ignore", message="Glyph .* missing")
        axes = Figure(figsize=(4.2, 3.3)).subplots()
        axes.set(title=make_printable(title), xlabel=x_label, ylabel=y_label)
        axes.locator_params(axis="x", nbins=6)
        yield axes


def encode_plot(axes: Axes, handles: Sequence[matplotlib.artist.Artist], labels: Sequence[str]) -> str:
    """Add a legend below `axes`, and return the figure as a data URI."""
    labels = [make_printable(label) for label in labels]
    column_count = 2 if max(map(len, labels), default=0) < 26 else 1
    axes.legend(handles, labels, loc="upper center", bbox_to_anchor=(0.5, -0.17), ncols=column_count, frameon=False)
    buffer, figure = io.BytesIO(), axes.get_figure(root=True)
    assert figure is not None
    figure.savefig(buffer, format="svg", bbox_inches="tight", metadata={"Date": None, "Creator": None})
    return encode_data_uri(buffer.getvalue(), "image/svg+xml")


def draw_lines(axes: Axes, series: Mapping[str, tuple[ArrayLike, ArrayLike]], has_markers: bool = False) -> str:
    """The n-th series has the same colour in every plot. None is a missing value."""
    handles = {}
    for index, (label, (x, y)) in enumerate(series.items()):
        if np.isfinite(x := np.array(x, float)).any() and np.isfinite(y := np.array(y, float)).any():
            (handles[label],) = axes.plot(
                x,
                y,
                color=COLORS[index % len(COLORS)],
                linestyle=LINE_STYLES[index // len(COLORS) % len(LINE_STYLES)] if len(x) > 1 else "",
                marker=MARKERS[index % len(MARKERS)] if has_markers else "",
            )
    return encode_plot(axes, list(handles.values()), list(handles))


def plot_lines(
    series: Mapping[str, tuple[ArrayLike, ArrayLike]],
    *,
    title: str,
    x_label: str,
    y_label: str,
    has_markers: bool = False,
) -> str:
    """Plot one line for each label's (x, y) arrays."""
    with create_axes(title, x_label, y_label) as axes:
        return draw_lines(axes, series, has_markers)


def plot_cmc_curves(curves: Mapping[str, np.ndarray], title: str) -> str:
    with create_axes(title, "Rank", "Identification rate (%)") as axes:
        axes.set_ylim(0, 102)
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
        return draw_lines(axes, {name: (np.arange(len(rates)) + 1, 100 * rates) for name, rates in curves.items()})


def plot_det_curves(curves: Mapping[str, ErrorCurve], title: str) -> str:
    """Plot on normal-deviate axes, which reach down to the lowest false match rate that the data resolves."""
    lowest_percent = 100 / max(curve.impostor_count for curve in curves.values())
    x_ticks, y_ticks = [tick for tick in DET_TICKS if tick >= min(lowest_percent, 1)], list(DET_TICKS[1:])
    with create_axes(title, "False match rate (%)", "False non-match rate (%)") as axes:
        for axis, ticks in ((axes.xaxis, x_ticks), (axes.yaxis, y_ticks)):
            axis.set_ticks(ndtri(np.divide(ticks, 100)), [f"{tick:g}" for tick in ticks])
        axes.set(xlim=ndtri([x_ticks[0] / 100, 0.96]), ylim=ndtri([y_ticks[0] / 100, 0.99]))
        deviates = {name: ndtri(np.clip([curve.fmr, curve.fnmr], 1e-9, 1 - 1e-9)) for name, curve in curves.items()}
        return draw_lines(axes, {name: (x, y) for name, (x, y) in deviates.items()})


def plot_histograms(samples: Mapping[str, np.ndarray], *, title: str, x_label: str) -> str:
    """Plot the density of each label's values, in common bins."""
    edges = np.histogram_bin_edges([limit for values in samples.values() for limit in (values.min(), values.max())], 50)
    centers = (edges[1:] + edges[:-1]) / 2
    series = {label: (centers, np.histogram(values, edges, density=True)[0]) for label, values in samples.items()}
    return plot_lines(series, title=title, x_label=x_label, y_label="Density")

"""One page that shows a run: its pictures above, and its log below."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import matplotlib
import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from vamp_recon.arrays import Array, decibels, energy
from vamp_recon.recon.result import Result
from vamp_recon.space import Space

_CURVES, _MOST_CURVES = ("view", "column"), 6  # how the names of fitted curves begin; and the most in a panel
_MOST_SAMPLES = 400  # of a 1-D signal; more would only blacken the panel


@dataclass(frozen=True)
class Curve:
    """A run's log, or a prediction's columns."""

    label: str
    log: dict[str, Array]
    style: str = "-"


@dataclass(frozen=True)
class References:
    linear: Array | None = None
    truth: Array | None = None
    residual: Array | None = None
    by_readout: tuple[str, Array] | None = None  # the word for one, such as "view"; and the residual's RMS in each


def _plane(x: Array, space: Space) -> Array:
    """What can be shown: a magnitude, with three colours last, or the three middle sections of a volume."""
    x = abs(x) if np.iscomplexobj(x) else x
    if np.squeeze(x).ndim < 3:
        return np.squeeze(x)
    axis = space.colour_axis
    if axis is not None and x.shape[axis] == 3:
        return np.moveaxis(x, axis, -1)
    if axis is not None:
        return x.take(x.shape[axis] // 2, axis)
    across, front, side = (x.take(length // 2, axis) for axis, length in enumerate(x.shape))
    gap = max(x.shape) // 40 + 1
    page = np.full((len(across) + gap + len(x), across.shape[1] + gap + len(x)), np.nan)
    page[: len(across), : across.shape[1]], page[-len(x) :, : across.shape[1]], page[: len(across), -len(x) :] = (
        across,
        front,
        side.T,
    )
    return page


def _draw_signal(axes: Any, space: Space, title: str, x: Array, like: Array, colours: str = "gray") -> None:
    shown, (low, high) = _plane(x, space), np.nan_to_num(np.nanquantile(_plane(like, space), [0.001, 0.999]))
    if not space.is_image:
        axes.plot(np.atleast_1d(shown)[:_MOST_SAMPLES], linewidth=0.8)
        axes.set(title=title, xlabel=f"sample, of {x.size}")
        return
    if shown.ndim == 3:
        axes.imshow(np.clip((shown - low) / (high - low or 1), 0, 1))
    else:
        axes.figure.colorbar(axes.imshow(shown, cmap=colours, vmin=low, vmax=high), ax=axes, shrink=0.8)
    axes.set(title=title, xticks=[], yticks=[])


def _draw_pictures(row: Sequence[Any], space: Space, result: Result, references: References) -> None:
    estimate, truth = result.x, references.truth

    def scored(title: str, x: Array) -> str:
        return title if truth is None else f"{title}: NMSE {decibels(energy(x - truth) / (energy(truth) or 1)):.1f} dB"

    title = scored("estimate", estimate)
    if truth is None and np.isfinite(result.estimated_nmse_db):
        title += f": estimated NMSE {result.estimated_nmse_db:.1f} dB"
    panels = [(space, title, estimate, estimate, "gray")]
    if references.linear is not None and (truth is not None or result.x_error is None):
        panels.append((space, scored("linear reconstruction", references.linear), references.linear, estimate, "gray"))
    if truth is not None:
        panels.append((space, "error of the estimate", abs(estimate - truth), abs(estimate - truth), "magma"))
    if truth is None and result.x_error is not None:
        panels.append((space, "expected error", result.x_error, result.x_error, "magma"))
    if truth is None and references.residual is not None:
        sizes = np.atleast_1d(abs(references.residual).squeeze())
        sizes = sizes.reshape(-1, *sizes.shape[-2:]) if sizes.ndim > 3 else sizes
        panels.append((Space.of(sizes.shape), "residual, |y − A x|", sizes, sizes, "magma"))
    for axes, panel in zip(row, panels, strict=False):
        _draw_signal(axes, *panel)
    for axes in row[len(panels) :]:
        axes.set_visible(False)


def _draw_model(row: Sequence[Any], result: Result, references: References) -> None:
    """The residual of each view or line, the fitted parameters that are curves, and the others as text."""
    curves = [
        (
            f"fitted {name}",
            "view" if name.startswith("view") else "column",
            values.T if name.startswith("column") else values,
        )
        for name, values in result.fitted.items()
        if name.startswith(_CURVES)
    ]
    if references.by_readout:
        word, sizes = references.by_readout
        curves.insert(0, (f"residual by {word}, RMS", word, sizes))
    for axes, (title, label, values) in zip(row, curves, strict=False):
        axes.plot(
            values[:, :: values.shape[1] // _MOST_CURVES + 1] if values.ndim > 1 else values,
            ".-",
            linewidth=0.8,
            markersize=2,
        )
        axes.set(title=title, xlabel=label)
    lines = [f"misfit {result.misfit:.3g}"] * bool(np.isfinite(result.misfit)) + [
        f"{name}: " + (np.array2string(values, precision=3) if values.size <= _MOST_CURVES else f"shape {values.shape}")
        for name, values in result.fitted.items()
    ]
    row[-1].text(0, 1, "\n".join(lines), va="top", fontsize="small", parse_math=False)
    for axes in row[len(curves) :]:
        axes.set_axis_off()


def _draw_error(axes: Any, curves: Sequence[Curve]) -> None:
    """Against time. A prediction has no clock of its own, so it borrows the first run's."""
    column = next(name for name in ("nmse_db", "holdout_error", "var_to_denoiser") if name in curves[0].log)
    for index, curve in enumerate(curves):
        if column not in curve.log:
            continue
        errors, seconds = curve.log[column], curve.log.get("seconds", curves[0].log["seconds"])
        errors, seconds, names = errors[: len(seconds)], seconds[: len(errors)], curve.log["denoiser"][: len(seconds)]
        axes.plot(seconds, errors, curve.style, color=f"C{index}", marker=".")
        for at in np.flatnonzero(names[1:] != names[:-1]):
            axes.axvline(seconds[at], color=f"C{index}", linestyle=":", linewidth=1)
            axes.annotate(
                names[at + 1],
                (seconds[at], 0.98),
                xycoords=axes.get_xaxis_transform(),
                rotation=90,
                ha="right",
                va="top",
                fontsize=8,
                color=f"C{index}",
            )
    titles = {"nmse_db": "NMSE, dB", "holdout_error": "held-out error", "var_to_denoiser": "variance to the denoiser"}
    axes.set(title=titles[column], xlabel="seconds", yscale="log" if column == "var_to_denoiser" else "linear")


def _draw_logs(row: Sequence[Any], curves: Sequence[Curve]) -> None:
    variances, counts, errors = row
    for index, curve in enumerate(curves):
        log, colour = curve.log, f"C{index}"
        variances.plot(log["var_to_denoiser"], curve.style, color=colour, label="to the denoiser")
        if "var_to_linear" in log:
            variances.plot(log["var_to_linear"], "-.", color=colour, linewidth=0.8, label="to the linear step")
            counts.plot(log["cg_iterations"], color=colour, drawstyle="steps-mid")
        if "var_true" in log:
            variances.plot(log["var_true"], ".", color=colour, markersize=3, label="true, at the denoiser")
        if index == 0:
            variances.legend(fontsize="small")
    variances.set(title="variance", xlabel="iteration", yscale="log")
    counts.set(title="CG steps", xlabel="iteration", ylim=(0, None))
    for axis in (variances.xaxis, counts.xaxis, counts.yaxis):
        axis.set_major_locator(MaxNLocator(integer=True))
    _draw_error(errors, curves)


def _panels(row: Any, count: int) -> Sequence[Any]:
    return list(row.subgridspec(1, count).subplots())


def draw(
    path: Path,
    file_format: str,
    curves: Sequence[Curve],
    space: Space,
    result: Result,
    references: References,
) -> None:
    # Names come from users, so they are never read as TeX or, below, as mathematics.
    with matplotlib.rc_context({"text.usetex": False}):
        has_model = bool(result.fitted or references.by_readout)
        figure = Figure(figsize=(12, 7.5 + 3 * has_model), layout="constrained")
        rows = figure.add_gridspec(2 + has_model, 1, height_ratios=(1.15, 1, 0.85)[: 2 + has_model])
        pictures, logs = (_panels(rows[at], 3) for at in (0, 1))
        if has_model:
            panels = 1 + bool(references.by_readout) + sum(name.startswith(_CURVES) for name in result.fitted)
            _draw_model(_panels(rows[2], max(panels, 3)), result, references)
        _draw_pictures(pictures, space, result, references)
        _draw_logs(logs, curves)
        handles = [logs[1].plot([], curve.style, color=f"C{index}")[0] for index, curve in enumerate(curves)]
        legend = figure.legend(handles, ["run"] * len(curves), loc="outside lower center", ncols=4, frameon=False)
        for text, curve in zip(legend.get_texts(), curves, strict=True):
            text.set(text=curve.label, parse_math=False)
        for text in logs[2].texts:
            text.set_parse_math(False)
        figure.savefig(path, format=file_format, dpi=100)

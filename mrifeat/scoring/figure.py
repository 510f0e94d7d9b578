"""Reconstructions beside their target: the slice, a zoom, the error, and where structure was lost or invented."""

import statistics
from pathlib import Path
from typing import TYPE_CHECKING

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from mrifeat._core.canvas import ACCENT, FONT_SIZE, box, colour_bar, panels, show
from mrifeat._core.errors import require
from mrifeat.images.filters import blur
from mrifeat.loss.spots import SUSPECT
from mrifeat.scans.formats.readers import scan_stem
from mrifeat.scoring.judge import Spot

if TYPE_CHECKING:
    from mrifeat.scoring.results import Scores

_PANEL = 2.1  # inches
_ZOOM = 4
_DETAIL_SIGMA = 1.5  # pixels
_MIN_ZOOM = 8  # pixels


def _volume_index(scores: "Scores", volume: str | int) -> int:
    found = [
        index
        for index, own in enumerate(scores.volumes)
        for file in (own.name, *(results[index].prediction for results in scores.sets.values()))
        if volume in (index, str(file), file.name, scan_stem(file))
    ]
    if not found and str(volume).isdecimal() and int(volume) < len(scores.volumes):
        return int(volume)
    example = scores.volumes[0].name.name
    require(
        len(set(found)) == 1, f"{len(set(found))} volumes are named {volume}: give --volume (volume=) as {example} is"
    )
    return found[0]


def _worst(scores: "Scores", volume: str | int | None, slice: int | None) -> tuple[int, Spot]:
    """The volume and the spot that any set scores highest, among those that were asked for."""
    volumes = range(len(scores.volumes)) if volume is None else [_volume_index(scores, volume)]
    spots = [
        (n, spot)
        for own in scores.sets.values()
        for n in volumes
        for spot in own[n].peaks
        if slice in (None, spot.slice)
    ]
    require(spots, f"there is no slice {slice}: check --slice (slice=), which counts from 0")
    return max(spots, key=lambda found: found[1].score)


def _caption(axes: Axes, text: str) -> None:
    backing = {"facecolor": "black", "alpha": 0.6, "linewidth": 0, "pad": 1.5}
    axes.text(
        0.02, 0.02, text, transform=axes.transAxes, color="white", fontsize=FONT_SIZE - 1, va="bottom", bbox=backing
    )


def scores_figure(
    scores: "Scores", *, volume: str | int | None, slice: int | None, zoom: tuple[int, int, int] | None, names: bool
) -> Figure:
    """A column for the target and for each set. `Scores.figure` describes the arguments."""
    number, spot = _worst(scores, volume, slice)
    images = scores.judge.read(scores.volumes[number])
    index, target = spot.slice, images.target[spot.slice]
    height, width = target.shape
    row, column, size = zoom or (spot.row, spot.column, max(min(height, width) // _ZOOM, _MIN_ZOOM))
    inside = 0 <= row < height and 0 <= column < width and _MIN_ZOOM <= size <= min(height, width)
    require(
        inside, f"--zoom (zoom=) needs a centre in the {height}×{width} image, and a side from {_MIN_ZOOM} that fits"
    )
    top, left = min(max(row - size // 2, 0), height - size), min(max(column - size // 2, 0), width - size)

    level = target.abs() if target.is_complex() else target
    black, white = min(float(level.min()), 0), float(level.quantile(0.999)) or 1.0
    errors = {name: (own[index] - target).abs() * (100 / white) for name, own in images.predictions.items()}
    # The better half of the sets decides the errors' scale, so that one bad method saturates and flattens nothing.
    error_limit = statistics.median_low(float(error.quantile(0.999)) for error in errors.values()) or 1.0

    figure, grid = panels(4, len(errors) + 1, size=_PANEL, right=0.9)
    title = f"target: {scores.volumes[number].name.name[-24:]}" if names else "target"
    columns = [(f"{title}, slice {index}", level)]
    for position, (name, own) in enumerate(images.predictions.items(), 1):
        # A folder of several volumes is named for a method. Any other path may be named for a patient.
        is_private = isinstance(scores.volumes[number].predictions[name], Path) and len(scores.volumes) == 1
        label = f"set {position}" if is_private and not names else Path(name).name[-32:]
        columns.append((label, own[index].abs() if own.is_complex() else own[index]))
    for (whole, zoomed), (label, image) in zip(grid[:2].T, columns, strict=True):
        grey = show(whole, image, label, peak=white)
        grey.set_clim(black, white)
        box(whole, top, left, size)
        show(zoomed, image[top : top + size, left : left + size], "zoom", peak=white).set_clim(black, white)
    colour_bar(grid[0, -1], grey, "intensity", extend="max")

    for (whole, _, error_axes, spot_axes), (name, error) in zip(grid[:, 1:].T, errors.items(), strict=True):
        values = scores.sets[name][number].slices[index]
        phase = f", phase {values['phase_error']:.1f}°" if "phase_error" in values else ""
        _caption(whole, "NRMSE {nrmse:.3f}, SSIM {ssim:.3f}\ndistance {distance:.3f}".format(**values) + phase)
        shown_error = show(error_axes, error, "error", peak=error_limit, colours="viridis")
        heat = scores.judge.spots(images.predictions[name], images)[index]
        shown_spots = show(spot_axes, heat, f"spots, at most {heat.max():.1f}", peak=1.5 * SUSPECT, colours="magma")
        box(spot_axes, top, left, size)
    colour_bar(grid[2, -1], shown_error, "% of the target's white", extend="max")
    colour_bar(grid[3, -1], shown_spots, "× the usual error", extend="max")

    # The target's column shows what there was to lose, and where each set is most in doubt.
    detail = (level - blur(level, _DETAIL_SIGMA)).abs() * (100 / white)
    show(grid[2, 0], detail, "the target's fine detail", peak=error_limit, colours="viridis")
    show(grid[3, 0], level, "each set's worst spot", peak=white).set_clim(black, white)
    for results in scores.sets.values():
        peak = results[number].peaks[index]
        grid[3, 0].scatter(peak.column, peak.row, s=120, facecolors="none", edgecolors=ACCENT, linewidths=0.8)
    return figure

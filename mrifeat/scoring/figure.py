"""Reconstructions beside their target: the slice, a zoom, the error and, for diagnosis, the spots."""

import statistics
from pathlib import Path

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from torch import Tensor

from mrifeat._core.canvas import FONT_SIZE, box, colour_bar, panels, show
from mrifeat._core.errors import require
from mrifeat.scans.formats.readers import file_stem, known_as
from mrifeat.scoring.judge import Judge, Volume, VolumeScore
from mrifeat.scoring.reading import Stack, open_target
from mrifeat.scoring.spots import LEAST_FLAGGED, Spot

Zoom = tuple[int, int, int]
Sets = dict[str, list[VolumeScore]]

_COLUMN, _PAGE, _BAR, _DIAGNOSTIC_PANEL = 3.5, 7.0, 0.55, 2.1  # inches: a journal's column and page, and a colour bar
_ZOOM = 4
_MIN_ZOOM = 8  # pixels


def _chosen(volumes: list[Volume], volume: str | int | None) -> list[int]:
    if volume is None:
        return list(range(len(volumes)))
    found = {
        index
        for index, candidate in enumerate(volumes)
        for file in (
            candidate.name,
            *(known_as(given) for given in candidate.predictions.values() if isinstance(given, Path)),
        )
        if volume in (index, str(file), file.name, file_stem(file))
    }
    if not found and str(volume).isdecimal() and int(volume) < len(volumes):
        return [int(volume)]
    example = volumes[0].name.name
    require(len(found) == 1, f"{len(found)} volumes are named {volume}: give --volume (volume=) as {example} is")
    return list(found)


def _check_zoom(zoom: Zoom, height: int, width: int) -> None:
    row, column, size = zoom
    require(
        0 <= row < height and 0 <= column < width and _MIN_ZOOM <= size <= min(height, width),
        f"--zoom (zoom=) needs a centre in the {height}×{width} image, and a side from {_MIN_ZOOM} that fits",
    )


def _check_slice(found: object, slice: int | None) -> None:
    require(found, f"there is no slice {slice}: check --slice (slice=), which counts from 0")


def check_view(volumes: list[Volume], judge: Judge, volume: str | None, slice: int | None, zoom: Zoom | None) -> None:
    """Refuse a figure that cannot be drawn, from the targets' shapes and before anything is measured."""
    targets = (open_target(volumes[index].target, judge.options) for index in _chosen(volumes, volume))
    shapes = (
        target.images.shape if isinstance(target, Stack) else (target.n_slices, *target.image_shape)
        for target in targets
    )
    shape = next((shape for shape in shapes if 0 <= (slice or 0) < shape[0]), ())
    _check_slice(shape, slice)
    if zoom:
        _check_zoom(zoom, *shape[1:])


def _worst(sets: Sets, volumes: list[Volume], volume: str | int | None, slice: int | None) -> tuple[int, Spot]:
    """The volume and the spot that any set scores highest, among those that were asked for."""
    spots = [
        (index, spot)
        for index in _chosen(volumes, volume)
        for results in sets.values()
        for spot in results[index].peaks
        if slice in (None, spot.slice)
    ]
    _check_slice(spots, slice)
    return max(spots, key=lambda found: (found[1].flagged, found[1].score))


def _inscribe(axes: Axes, text: str) -> None:
    backing = {"facecolor": "black", "alpha": 0.6, "linewidth": 0, "pad": 1}
    axes.text(
        0.02, 0.02, text, transform=axes.transAxes, color="white", fontsize=FONT_SIZE - 2, va="bottom", bbox=backing
    )


def scores_figure(
    sets: Sets,
    volumes: list[Volume],
    judge: Judge,
    *,
    volume: str | int | None,
    slice: int | None,
    zoom: Zoom | None,
    names: bool,
    diagnostic: bool,
) -> Figure:
    """A column for the target and for each set. `Scores.figure` describes the arguments."""
    number, spot = _worst(sets, volumes, volume, slice)
    chosen, index = volumes[number], spot.slice
    images = judge.read(chosen)
    shape = images.target.shape[1:]
    row, column, size = zoom = zoom or (spot.row, spot.column, max(min(shape) // _ZOOM, _MIN_ZOOM))
    _check_zoom(zoom, *shape)

    def upright(stack: Tensor) -> Tensor:
        """The slice as it is shown: a magnitude, and black outside the mask."""
        image = stack[index].abs() if stack.is_complex() else stack[index]
        return images.upright(image if images.mask is None else image * images.mask[index])

    target = upright(images.target - images.span.low)
    centre, white = images.upright.point(row, column, shape), float(target.quantile(0.999)) or 1.0
    top, left = (min(max(at - size // 2, 0), side - size) for at, side in zip(centre, target.shape, strict=True))
    errors = {
        name: upright(prediction - images.target).abs() * (100 / white)
        for name, prediction in images.predictions.items()
    }
    # The better half of the sets decides the errors' scale, so that one bad method saturates and flattens nothing.
    error_limit = statistics.median_low(float(error.quantile(0.999)) for error in errors.values()) or 1.0

    n_columns = len(errors) + 1
    panel = _DIAGNOSTIC_PANEL if diagnostic else ((_COLUMN if n_columns < 3 else _PAGE) - _BAR) / n_columns - 0.05
    figure, grid = panels(3 + diagnostic, n_columns, size=panel, right=_BAR, titled=False)
    columns = [(f"target: {chosen.name.name[-24:]}, slice {index}" if names else "target", target)]
    for position, (name, prediction) in enumerate(images.predictions.items(), 1):
        # A folder of several volumes is named for a method. Any other path may be named for a patient.
        is_private = not chosen.has_titles and len(volumes) == 1
        title = name if chosen.has_titles else f"set {position}" if is_private and not names else Path(name).name[-32:]
        columns.append((title, upright(prediction - images.span.low)))
    for (whole, zoomed), (title, image) in zip(grid[:2].T, columns, strict=True):
        show(whole, image, title, peak=white)
        box(whole, top, left, size)
        show(zoomed, image[top : top + size, left : left + size], peak=white)

    for axes, (name, error) in zip(grid[:, 1:].T, errors.items(), strict=True):
        _inscribe(axes[0], "{psnr:.1f} dB, SSIM {ssim:.3f}".format(**sets[name][number].slices[index]))
        shown = show(axes[2], error, peak=error_limit, colours="viridis")
        if diagnostic:
            heat = upright(judge.measured(name, images)[1])
            shown_spots = show(axes[3], heat, peak=2 * LEAST_FLAGGED, colours="RdBu_r")
            shown_spots.set_clim(vmin=-2 * LEAST_FLAGGED)
            box(axes[3], top, left, size)
            _inscribe(axes[3], f"spots, at most {heat.abs().max():.1f}")
    colour_bar(grid[2, -1], shown, "error, % of white", extend="max")
    if diagnostic:
        colour_bar(grid[3, -1], shown_spots, "lost ← × usual → invented", extend="both")
    return figure

"""Judging sets of reconstructions against their targets."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeGuard

import numpy as np
from torch import Tensor

from mrifeat._core.devices import DeviceLike, choose_device
from mrifeat._core.errors import require
from mrifeat._core.paths import PathLike, Paths, as_path, as_paths
from mrifeat.encoder.model import Encoder
from mrifeat.images.metrics import Span, as_volume
from mrifeat.loss.layout import Image
from mrifeat.loss.metric import FeatureDistance
from mrifeat.scans.discovery import name_subjects
from mrifeat.scans.folders import list_scans
from mrifeat.scans.formats.readers import known_as
from mrifeat.scans.options import ReadOptions
from mrifeat.scoring.judge import Judge, Volume, VolumeScore
from mrifeat.scoring.pairing import Targets, pair_masks, pair_sets
from mrifeat.scoring.results import Scores
from mrifeat.scoring.spots import usual_limit

Arrays = Image | Sequence[Image]
"""One volume `(slices, H, W)` or slice `(H, W)`; or several volumes, in a sequence or along a fourth axis."""


def _is_arrays(value: object) -> TypeGuard[Arrays]:
    first = value[0] if isinstance(value, list | tuple) and value else value
    return isinstance(first, Tensor | np.ndarray)


def _array_volumes(arrays: Any, what: str, count: int | None = None) -> list[Tensor]:
    require(_is_arrays(arrays), f"got arrays beside paths: pass {what} as arrays too")
    several = isinstance(arrays, list | tuple) or arrays.ndim > 3
    volumes = [as_volume(array) for array in (arrays if several else [arrays])]
    require(count in (None, len(volumes)), f"got {len(volumes)} volume(s) of {what} and {count} of the target")
    return volumes


def _from_arrays(predictions: Any, target: Arrays, mask: Any) -> list[Volume]:
    targets = _array_volumes(target, "the target")
    named = predictions if isinstance(predictions, Mapping) else {"prediction": predictions}
    sets = {str(name): _array_volumes(arrays, f"the set {name}", len(targets)) for name, arrays in named.items()}
    volumes = [
        Volume(Path(f"volume {n}"), images, {name: sets[name][n] for name in sets}) for n, images in enumerate(targets)
    ]
    if mask is None:
        return volumes
    masks = _array_volumes(mask, "the mask")
    require(
        len(masks) in (1, len(volumes)), f"got {len(masks)} masks for {len(volumes)} volume(s): pass one, or one each"
    )
    return [replace(volume, mask=masks[n % len(masks)]) for n, volume in enumerate(volumes)]


def _from_files(predictions: Any, target: Any, mask: Any, options: ReadOptions) -> list[Volume]:
    given = list(predictions.values()) if isinstance(predictions, Mapping) else predictions
    require(not _is_arrays(given), "got arrays beside paths: pass the target as arrays too")
    roots, targets = as_paths(given), Targets(list_scans(target))
    require(roots, "got no predictions: pass a file or folder of reconstructions")
    sets = pair_sets(roots, targets)
    is_named = isinstance(predictions, Mapping)
    if is_named:
        require(len(sets) == len(predictions), "the named sets hold different volumes: they need the same ones")
        sets = dict(zip(map(str, predictions), sets.values(), strict=True))
    scored, subjects = list(next(iter(sets.values()))), name_subjects(targets.paths, options)
    masks: Mapping[Path, Any]
    if isinstance(mask, str | os.PathLike):
        masks = pair_masks(as_path(mask), targets, scored)
    else:
        masks = dict.fromkeys(scored, None if mask is None else as_volume(mask))
    return [
        Volume(
            known_as(path), path, {name: sets[name][path] for name in sets}, masks[path], subjects.get(path), is_named
        )
        for path in scored
    ]


def plan(
    encoder: Encoder | PathLike | None,
    predictions: Any,
    target: Any,
    *,
    mask: PathLike | Arrays | None = None,
    data_range: float | tuple[float, float] | None = None,
    baseline: str | None = None,
    options: ReadOptions | None = None,
    device: DeviceLike = None,
    **settings: Any,
) -> tuple[list[Volume], Judge]:
    """Pair the volumes and check the settings, with no image read. The baseline comes first among the sets."""
    options, in_body = options or ReadOptions(), isinstance(mask, str) and mask == "body"
    span, stored_mask = None if data_range is None else Span.stated(data_range), None if in_body else mask
    if _is_arrays(target):
        volumes = _from_arrays(predictions, target, stored_mask)
    else:
        volumes = _from_files(predictions, target, stored_mask, options)
    names = list(volumes[0].predictions)
    require(baseline in (None, *names), f"got --baseline (baseline=) {baseline}: the sets are {', '.join(names)}")
    names.sort(key=lambda name: name != baseline)
    volumes = [
        replace(
            volume,
            predictions={name: volume.predictions[name] for name in names},
            mask="body" if in_body else volume.mask,
        )
        for volume in volumes
    ]
    distance = FeatureDistance(encoder, "real")
    return volumes, Judge(
        distance=distance, options=options, data_range=span, device=choose_device(device, mps=False), **settings
    )


def _flagged(results: list[VolumeScore]) -> list[VolumeScore]:
    """One set's results, with the spots that stand out from its own flagged."""
    every, flagged = [peaks for result in results for peaks in result.candidates], []
    limits = {count: usual_limit(every, count) for count in {len(result.candidates) for result in results}}
    for result in results:
        limit = limits[len(result.candidates)]
        candidates = [[spot._replace(flagged=spot.score > limit) for spot in peaks] for peaks in result.candidates]
        flagged.append(replace(result, candidates=candidates))
    return flagged


def measure(volumes: list[Volume], judge: Judge, progress: Callable[[int, int], None] | None = None) -> Scores:
    """Judge what `plan` paired, a volume at a time."""
    results: dict[str, list[VolumeScore]] = {}
    for done, volume in enumerate(volumes, 1):
        for name, result in judge.score(volume).items():
            results.setdefault(name, []).append(result)
        if progress:
            progress(done, len(volumes))
    return Scores({name: _flagged(scored) for name, scored in results.items()}, volumes, judge)


def score(
    encoder: Encoder | Paths | Arrays | Mapping[str, PathLike | Arrays] | None = None,
    predictions: Paths | Arrays | Mapping[str, PathLike | Arrays] | None = None,
    target: Paths | Arrays | None = None,
    *,
    mask: PathLike | Arrays | None = None,
    match_scale: bool = False,
    data_range: float | tuple[float, float] | None = None,
    baseline: str | None = None,
    as_is: bool = False,
    options: ReadOptions | None = None,
    prediction_options: ReadOptions | None = None,
    device: DeviceLike = None,
    progress: Callable[[int, int], None] | None = None,
) -> Scores:
    """Judge sets of reconstructions by the feature distance and the usual metrics, and find their spots.

    Args:
        encoder: an encoder, its file or its run's folder. It may be left out: `score(predictions, target)`.
        predictions: a file or a folder for each set, in any format that `read_scan` reads or as fastMRI's
            `reconstruction`; or arrays; or a mapping of names to either. Sets must hold the same volumes, and single
            files of different volumes make one set.
        target: the fully sampled scans, paired by name; or arrays, each volume counting as a subject.
        mask: judge only a region: `"body"`, one file or array for all volumes, or a folder or arrays with one for each.
        match_scale: fit each predicted volume to its target by one factor and, where that is needed, an offset.
        data_range: the white level, or `(black, white)`. By default from 0, or from each target's minimum if that is
            negative, to its maximum.
        baseline: the set that the others are compared with. By default the first.
        as_is: compare the voxels in their stored order, and refuse nothing for its geometry, orientation or scale.
        options: how to read targets whose format does not describe itself, and predictions of that format.
        prediction_options: how to read the predictions, if that differs.
        device: `"cpu"`, `"cuda"` or `"cuda:N"`. By default CUDA when there is one.
        progress: called with the volumes done and the volumes in all.

    Returns:
        The results of each volume and slice of each set, which can be averaged, tested, written and drawn.
    """
    given: list[Any] = [encoder, predictions, target]
    if predictions is None or target is None:
        given = [None, *(value for value in given if value is not None)]
    require(len(given) == 3, "score needs the predictions and their target")
    planned = plan(
        *given,
        mask=mask,
        match_scale=match_scale,
        data_range=data_range,
        baseline=baseline,
        as_is=as_is,
        options=options,
        prediction_options=prediction_options,
        device=device,
    )
    return measure(*planned, progress)

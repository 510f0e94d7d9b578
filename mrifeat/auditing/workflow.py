"""Auditing a set of scans against a reference set, or against itself."""

import logging
import statistics
from collections.abc import Callable, Sequence
from itertools import count

from mrifeat._core.devices import DeviceLike, choose_device
from mrifeat._core.errors import require
from mrifeat._core.limits import check_limits
from mrifeat._core.paths import PathLike, Paths
from mrifeat.auditing.distance import LEAST_SUBJECTS, Separation, separation
from mrifeat.auditing.matching import Gallery, Match, kind_of, same_subject_limit
from mrifeat.auditing.reading import Entry, Sketch, entries_of, sketch_of
from mrifeat.auditing.results import Audit, Finding
from mrifeat.auditing.texture import Describer
from mrifeat.auditing.unusual import calibrate
from mrifeat.encoder.model import Encoder
from mrifeat.scans.discovery import Found
from mrifeat.scans.options import ReadOptions
from mrifeat.scans.scan import ScanError

logger = logging.getLogger(__name__)

_N_STRANGERS = 100  # reference scans whose nearest strangers say how alike two people can be
_ASKED_SLICES = 5  # a scan that is only looked up needs few thumbnails


def _subjects(sketches: Sequence[Sketch]) -> list[str]:
    return [sketch.entry.subject for sketch in sketches]


def _check_enough(entries: Sequence[Entry], found: Found, what: str) -> None:
    if not entries:
        found.nothing_usable()
    n_subjects = len({entry.subject for entry in entries})
    require(
        n_subjects >= LEAST_SUBJECTS,
        f"{what} has {n_subjects} usable subject(s), too few to tell what is usual: it needs {LEAST_SUBJECTS}",
    )


def _matches(scans: Sequence[Sketch], reference: Sequence[Sketch]) -> tuple[list[Match], float]:
    """Each scan's nearest, and the correlation above which that is likely the same person."""
    gallery, subjects = Gallery([sketch.thumbnails for sketch in reference]), _subjects(reference)
    strangers = [
        gallery.nearest(sketch.thumbnails, [n for n, subject in enumerate(subjects) if subject == sketch.entry.subject])
        for sketch in reference[:: -(-len(reference) // _N_STRANGERS)]
    ]
    matches = [gallery.nearest(sketch.thumbnails, [n] * (scans is reference)) for n, sketch in enumerate(scans)]
    return matches, same_subject_limit([match.correlation for match in strangers])


def _separation(scans: Sequence[Sketch], reference: Sequence[Sketch]) -> Separation | None:
    if scans is reference:  # every second subject against the others
        half = set(list(dict.fromkeys(_subjects(scans)))[::2])
        scans, reference = (
            [sketch for sketch in scans if (sketch.entry.subject in half) == side] for side in (False, True)
        )
    if len(set(_subjects(scans))) < LEAST_SUBJECTS:
        logger.warning("There is no distance between sets: that needs %d subjects on each side.", LEAST_SUBJECTS)
        return None
    textures = [[sketch.texture for sketch in sketches] for sketches in (scans, reference)]
    return separation(textures[0], _subjects(scans), textures[1], _subjects(reference))


def audit(
    data: Paths,
    reference: Paths | None = None,
    encoder: Encoder | PathLike | None = None,
    *,
    slices: int = 32,
    options: ReadOptions | None = None,
    device: DeviceLike = None,
    progress: Callable[[int, int], None] | None = None,
) -> Audit:
    """Find scans that are unlike a reference set, copies and rescans of it, and the distance between the two sets.

    Args:
        data: scans, folders, banks or patch sets, of any format and size.
        reference: the same, of good or real scans of at least five subjects. By default `data` itself.
        encoder: an encoder, its file or its run's folder, whose features to compare. None takes the shipped ones.
        slices: how many central slices of each reference scan to search for matches.
        options: how to read formats that do not describe themselves.
        device: `"cpu"`, `"cuda"` or `"cuda:N"`. By default CUDA when there is one.
        progress: called with the scans read and the scans in all.

    Returns:
        A finding for each scan, the most unusual first, and the distance between the sets.
    """
    require(slices >= 1, f"got slices = {slices}: it must be at least 1")
    check_limits({"slices": slices})
    device, describe = choose_device(device, mps=False), Describer(encoder)
    sets = [entries_of(paths, options) for paths in ([data] if reference is None else [reference, data])]
    what = "the set, with no --reference (reference=)," if reference is None else "the reference"
    _check_enough(*sets[0], what)
    done, total = count(1), sum(len(entries) for entries, _ in sets)

    def read(entries: list[Entry], found: Found, n_slices: int) -> list[Sketch]:
        sketches = []
        for entry in entries:
            result = sketch_of(entry, describe, n_slices, device)
            if isinstance(result, ScanError):
                found.skipped.append(result)
            else:
                sketches.append(result)
            if progress:
                progress(next(done), total)
        found.log()
        return sketches or found.nothing_usable()

    good = read(*sets[0], slices)
    _check_enough([sketch.entry for sketch in good], sets[0][1], what)
    scans = good if reference is None else read(*sets[1], _ASKED_SLICES)

    calibration = calibrate([sketch.texture for sketch in good], _subjects(good))
    distances = (
        calibration.held_out if scans is good else [calibration.norm.distance(sketch.texture) for sketch in scans]
    )
    usual = statistics.median(calibration.held_out) or 1.0
    matches, limit = _matches(scans, good)
    findings = {
        Finding(
            file=sketch.entry.file,
            subject=sketch.entry.subject,
            unusual=distance / usual,
            flagged=distance > calibration.limit,
            nearest=good[match.scan].entry.file,
            correlation=match.correlation,
            match=kind_of(match, limit),
            slice=sketch.slices[match.slices[0]],
            nearest_slice=good[match.scan].slices[match.slices[1]],
        ): (sketch.entry, good[match.scan].entry)
        for sketch, distance, match in zip(scans, distances, matches, strict=True)
    }
    return Audit(
        scans=sorted(findings, key=lambda finding: -finding.unusual),
        limit=calibration.limit / usual,
        separation=_separation(scans, good),
        has_reference=reference is not None,
        skipped={str(error.path): error.reason for _, found in sets for error in found.skipped},
        _entries=findings,
        _describe=describe,
        _norm=calibration.norm,
    )

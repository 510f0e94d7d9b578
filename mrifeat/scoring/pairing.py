"""Which file is a reconstruction, or a mask, of which scan."""

import logging
import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from mrifeat._core.errors import InputError, require
from mrifeat._core.paths import short_names
from mrifeat.scans.folders import list_scans, split_of
from mrifeat.scans.formats.fastmri import made_by
from mrifeat.scans.formats.readers import scan_stem
from mrifeat.scans.scan import reading

logger = logging.getLogger(__name__)

_TARGET_WORDS = {"gt", "target", "ref", "reference", "truth", "rss", "full", "kspace"}
_NAMED = 10


def listed(paths: Sequence[Path]) -> str:
    """The first few names, and how many more there are."""
    more = f" and {len(paths) - _NAMED} more" if len(paths) > _NAMED else ""
    return ", ".join(path.name for path in paths[:_NAMED]) + more


def _words(path: Path) -> tuple[str, ...]:
    return tuple(re.split(r"[\s_.-]+", scan_stem(path).casefold()))


class Targets:
    """Scans to look up by the name of a file that was made from one, such as `a_recon.npy` for `a.h5` or `a_gt.h5`."""

    def __init__(self, paths: list[Path]) -> None:
        self.paths = paths
        self._by_words: dict[tuple[str, ...], list[Path]] = {}
        for path in paths:
            words = _words(path)
            for key in {words, words[:-1] if words[-1] in _TARGET_WORDS else words} - {()}:
                self._by_words.setdefault(key, []).append(path)

    def _named_in(self, file: Path) -> list[Path]:
        """The targets with the longest name that `file`'s holds, with only words and no further number beside it."""
        words = _words(file)
        for length in range(len(words), 0, -1):
            found = []
            for start in range(len(words) - length + 1):
                beside = words[max(start - 1, 0) : start] + words[start + length : start + length + 1]
                if not any(word.isdecimal() for word in beside):
                    found += self._by_words.get(words[start : start + length], [])
            if found:
                return list(dict.fromkeys(found))
        return []

    def of(self, file: Path) -> Path | None:
        """The target of `file`, by its name and, where that repeats, by its folder."""
        found = self._named_in(file)
        if len(found) > 1:
            alike = [target for target in found if scan_stem(target) == scan_stem(file)] or found
            narrowed = alike if len(alike) == 1 else [own for own in alike if own.parent.name == file.parent.name]
            require(
                len(narrowed) == 1,
                f"{file} could belong to {' or '.join(map(str, found[:_NAMED]))}: narrow --target (target=)",
            )
            return narrowed[0]
        return found[0] if found else None


def _pair_set(root: Path, targets: Targets) -> dict[Path, Path]:
    """Each target's prediction under `root`."""
    paired: dict[Path, Path] = {}
    extra = []
    for file in list_scans(root):
        target = targets.of(file)
        if target is None and root.is_file() and len(targets.paths) == 1:
            (target,) = targets.paths
            logger.warning("Pairing %s with %s, although their names differ.", file.name, target.name)
        if target is None:
            extra.append(file)
        elif paired.setdefault(target, file) != file:
            raise InputError(f"{paired[target]} and {file} both match {target.name}: keep each set in its own folder")
    require(not extra, f"in {root}, {listed(extra)} has no target of the same name: check --target (target=)")
    return paired


def _name_stale(name: str, paired: dict[Path, Path]) -> None:
    makers = {}
    for file in paired.values():
        with reading(file):
            makers[file] = made_by(file)
    usual = Counter(makers.values()).most_common(1)[0][0]
    if others := [file for file, maker in makers.items() if maker != usual]:
        logger.warning("In %s, %s may be stale: made by another network or mask than the rest.", name, listed(others))
    # A second is allowed for file systems that round, and for files that were copied together.
    if older := [file for target, file in paired.items() if file.stat().st_mtime < target.stat().st_mtime - 1]:
        logger.warning("In %s, %s may be stale: older than the target.", name, listed(older))


def pair_sets(roots: list[Path], targets: Targets) -> dict[str, dict[Path, Path]]:
    """For each set, each target's prediction. Missing, extra, stale and ambiguous files are named."""
    sets = dict(zip(short_names(roots), (_pair_set(root, targets) for root in roots), strict=True))
    merged = {target: file for paired in sets.values() for target, file in paired.items()}
    if len(roots) > 1 and len(merged) == len(roots) and all(root.is_file() for root in roots):
        sets = {"predictions": merged}
    for name, paired in sets.items():
        missing = [target for target in merged if target not in paired]
        require(not missing, f"{name} lacks {listed(missing)}, which another set has: sets need the same volumes")
        _name_stale(name, paired)
    # Under a root, nobody expects reconstructions of the other splits.
    splits = {split_of(target.parent) for target in merged}
    if unscored := [target for target in targets.paths if target not in merged and split_of(target.parent) in splits]:
        logger.warning("%d target(s) have no prediction: %s.", len(unscored), listed(unscored))
    return sets


def pair_masks(root: Path, targets: Targets, scored: list[Path]) -> dict[Path, Path]:
    """Each scored target's mask: the one file `root` for all of them, or its own under that folder."""
    if root.is_file():
        return dict.fromkeys(scored, root)
    masks: dict[Path, Path] = {}
    for file in list_scans(root):
        if (target := targets.of(file)) and masks.setdefault(target, file) != file:
            raise InputError(f"{masks[target]} and {file} are both masks of {target.name}: keep one")
    missing = [target for target in scored if target not in masks]
    require(not missing, f"{root} has no mask for {listed(missing)}: add one of the same name")
    return masks

"""Which file is a reconstruction, or a mask, of which scan."""

import json
import logging
import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from mrifeat._core.errors import InputError, require
from mrifeat._core.kinds import PICTURE_SUFFIXES, suffix_of
from mrifeat._core.paths import short_names
from mrifeat._core.storage import digest
from mrifeat.scans.folders import list_scans, split_of
from mrifeat.scans.formats.fastmri import attribute
from mrifeat.scans.formats.readers import file_stem, known_as
from mrifeat.scans.scan import reading

logger = logging.getLogger(__name__)

_TARGET_WORDS = {"gt", "target", "ref", "reference", "truth", "rss", "full", "kspace"}
_NAMED = 10
_NO_MATTER = {*PICTURE_SUFFIXES, ".pt", ".pth"}


def listed(paths: Sequence[Path]) -> str:
    """The first few names, and how many more there are."""
    more = f" and {len(paths) - _NAMED} more" if len(paths) > _NAMED else ""
    return ", ".join(known_as(path).name for path in paths[:_NAMED]) + more


def _words(path: Path) -> tuple[str, ...]:
    return tuple(re.split(r"[\s_.-]+", file_stem(path).casefold()))


class Targets:
    """Scans to look up by the name of a file that was made from one, such as `a_recon.npy` for `a.h5` or `a_gt.h5`."""

    def __init__(self, paths: list[Path]) -> None:
        self.paths = paths
        self._by_words: dict[tuple[str, ...], list[Path]] = {}
        for path in paths:
            names = {_words(path), _words(known_as(path))}
            for key in (names | {words[:-1] for words in names if words[-1] in _TARGET_WORDS}) - {()}:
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
        found = self._named_in(known_as(file)) or self._named_in(file)
        if len(found) > 1:
            alike = [target for target in found if file_stem(known_as(target)) == file_stem(known_as(file))] or found
            narrowed = (
                alike if len(alike) == 1 else [target for target in alike if target.parent.name == file.parent.name]
            )
            require(
                len(narrowed) == 1,
                f"{file} could belong to {' or '.join(map(str, found[:_NAMED]))}: narrow --target (target=)",
            )
            return narrowed[0]
        return found[0] if found else None


def _names_of(file: Path) -> set[Path]:
    """The paths that stand for a scan alone."""
    return {file.resolve(), known_as(file).resolve()}


def _pair_set(root: Path, targets: Targets) -> dict[Path, Path]:
    """Each target's prediction under `root`."""
    paired: dict[Path, Path] = {}
    extra = []
    files = list_scans(root)
    for file in files:
        target = targets.of(file)
        if target is None and len(files) == len(targets.paths) == 1 and root.resolve() in _names_of(file):
            (target,) = targets.paths
            logger.warning(
                "Pairing %s with %s, although their names differ.", known_as(file).name, known_as(target).name
            )
        if target is None:
            extra.append(file)
        elif paired.setdefault(target, file) != file:
            raise InputError(f"{paired[target]} and {file} both match {target.name}: keep each set in its own folder")
    # Figures and checkpoints often lie beside reconstructions.
    stray = [file for file in extra if not paired or not (file.is_dir() or suffix_of(file) in _NO_MATTER)]
    require(not stray, f"in {root}, {listed(stray)} has no target of the same name: check --target (target=)")
    if extra:
        logger.info("In %s, passed over %s, with no target of the same name.", root, listed(extra))
    return paired


def _noted(file: Path, name: str) -> str | None:
    with reading(file):
        return attribute(file, name)


def _name_other_makers(name: str, paired: dict[Path, Path]) -> None:
    makers = {file: _noted(file, "made_by") for file in paired.values()}
    usual = Counter(makers.values()).most_common(1)[0][0]
    if others := [file for file, maker in makers.items() if maker != usual]:
        logger.warning("In %s, %s was made by another network or mask than the rest.", name, listed(others))


def _trained_on(sets: dict[str, dict[Path, Path]], targets: Targets) -> set[Path]:
    """The targets that a set's network was trained on, which `mrifeat-recon apply` left out of it."""
    left_out = set()
    for paired in sets.values():
        names = json.loads(_noted(next(iter(paired.values())), "left_out") or "[]")
        left_out |= {target for target in targets.paths if digest({}, target.name) in names and target not in paired}
    if left_out:
        logger.info("Left out %d volume(s) that a network was trained on.", len(left_out))
    return left_out


def pair_sets(roots: list[Path], targets: Targets) -> dict[str, dict[Path, Path]]:
    """For each set, each target's prediction. Missing, extra and ambiguous files are named."""
    sets = dict(zip(short_names(roots), (_pair_set(root, targets) for root in roots), strict=True))
    trained_on = _trained_on(sets, targets)
    sets = {
        name: {target: paired[target] for target in paired if target not in trained_on} for name, paired in sets.items()
    }
    merged = {target: file for paired in sets.values() for target, file in paired.items()}
    require(merged, "every volume here is one that a network was trained on: apply it to other subjects")
    if len(roots) > 1 and len(merged) == len(roots) and all(root.is_file() for root in roots):
        sets = {"predictions": merged}
    for name, paired in sets.items():
        missing = [target for target in merged if target not in paired]
        require(not missing, f"{name} lacks {listed(missing)}, which another set has: sets need the same volumes")
        _name_other_makers(name, paired)
    # Under a root, nobody expects reconstructions of the other splits.
    splits = {split_of(target.parent) for target in merged}
    others = (target for target in targets.paths if target not in merged and target not in trained_on)
    if unscored := [target for target in others if split_of(target.parent) in splits]:
        logger.warning("%d target(s) have no prediction: %s.", len(unscored), listed(unscored))
    return sets


def pair_masks(root: Path, targets: Targets, scored: list[Path]) -> dict[Path, Path]:
    """Each scored target's mask: the one file `root` for all of them, or its own under that folder."""
    files, masks = list_scans(root), dict[Path, Path]()
    if len(files) == 1 and (root.is_file() or root.resolve() in _names_of(files[0])):
        return dict.fromkeys(scored, files[0])
    for file in files:
        if (target := targets.of(file)) and masks.setdefault(target, file) != file:
            raise InputError(f"{masks[target]} and {file} are both masks of {target.name}: keep one")
    missing = [target for target in scored if target not in masks]
    require(not missing, f"{root} has no mask for {listed(missing)}: add one of the same name")
    return masks

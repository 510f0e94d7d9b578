"""How a NIfTI magnitude finds its phase, or a real part its imaginary part: by sidecar, or else by name."""

import os
from collections import defaultdict
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from mrifeat.scans.formats.roles import (
    PARTNER,
    Role,
    Sidecar,
    named_role,
    same_acquisition,
    series_gap,
    sidecar_of,
    stem_of,
    typed_role,
)


class _Part(NamedTuple):
    path: Path
    role: Role
    name: str
    sidecar: Sidecar


def _part(path: Path) -> _Part:
    try:
        sidecar = sidecar_of(path)
    except (OSError, TypeError, ValueError):  # reading that image reports it; its neighbours are still sound
        sidecar = {}
    role, name = named_role(path)
    return _Part(path, typed_role(sidecar) or role, name, sidecar)


def _closeness(second: _Part, first: _Part) -> tuple[int, ...] | None:
    """How well a first part fits a second, the least being best, or None if it does not."""
    same_name = first.name == second.name or (second.name.endswith("a") and first.name == second.name[:-1])
    if (
        "ImageType" in first.sidecar
        and "ImageType" in second.sidecar
        and same_acquisition(first.sidecar, second.sidecar)
    ):
        return 0, series_gap(first.sidecar, second.sidecar), not same_name
    contradicted = any(
        first.sidecar[key] != second.sidecar[key] for key in first.sidecar.keys() & second.sidecar.keys() & {"EchoTime"}
    )
    return (1, first.name != second.name) if same_name and not contradicted else None


@lru_cache(maxsize=8)
def _pairs(folder: Path, state: object) -> tuple[dict[Path, Role], dict[Path, Path]]:
    """Each image's role and partner. `state` tells when the folder has changed."""
    parts = [_part(path) for path in sorted(folder.iterdir()) if stem_of(path) != path.name and path.name[0] != "."]
    by_role = defaultdict(list)
    for part in parts:
        by_role[part.role].append(part)
    fits = [
        (closeness, second.path, first.path)
        for second in by_role["phase"] + by_role["imaginary"]
        for first in by_role[PARTNER[second.role]]
        if (closeness := _closeness(second, first)) is not None
    ]
    partners: dict[Path, Path] = {}
    for _, second_path, first_path in sorted(fits):
        if second_path not in partners and first_path not in partners:
            partners[first_path], partners[second_path] = second_path, first_path
    return {part.path: part.role for part in parts}, partners


def role_and_partner(path: Path) -> tuple[Role, Path | None]:
    """What an image is, and the other part of its pair."""
    if not path.is_file():
        return named_role(path)[0], None
    # A folder's time is too coarse to show every change, so the names are part of its state.
    state = path.parent.stat().st_mtime_ns, hash(tuple(os.listdir(path.parent)))  # noqa: PTH208
    roles, partners = _pairs(path.parent, state)
    return roles.get(path) or _part(path).role, partners.get(path)


def first_part(path: Path) -> Path:
    """The magnitude or real part that stands for `path`'s pair, or `path` itself."""
    role, partner = role_and_partner(path)
    return partner if partner and role in ("phase", "imaginary") else path

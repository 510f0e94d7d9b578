"""How a NIfTI magnitude finds its phase, or a real part its imaginary part, among the files of its folder."""

import os
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from mrifeat.scans.formats.roles import Part, Role, named_role, pair_parts, sidecar_of, stem_of, typed_role


class Pairing(NamedTuple):
    """What an image is, the other part of its pair, and the candidates if that is ambiguous."""

    role: Role
    partner: Path | None
    rivals: list[Path]


def folder_state(folder: Path) -> object:
    """What changes when a folder does. Its time is too coarse to show every change, so the names count too."""
    return folder.stat().st_mtime_ns, hash(tuple(os.listdir(folder)))  # noqa: PTH208


def _part(path: Path) -> Part:
    try:
        sidecar = sidecar_of(path)
    except OSError, TypeError, ValueError:  # reading that image reports it; its neighbours are still sound
        sidecar = {}
    role, name = named_role(stem_of(path))
    return Part(path, typed_role(sidecar) or role, name, sidecar)


@lru_cache(maxsize=8)
def _pairings(folder: Path, state: object) -> dict[Path, Pairing]:
    parts = [_part(path) for path in sorted(folder.iterdir()) if stem_of(path) != path.name and path.name[0] != "."]
    partners, ties = pair_parts(parts, by_name=True)
    return {part.path: Pairing(part.role, partners.get(part.path), ties.get(part.path, [])) for part in parts}


def pairings_in(folder: Path) -> dict[Path, Pairing]:
    """Those of every NIfTI file in a folder."""
    return _pairings(folder, folder_state(folder))


def pairing_of(path: Path) -> Pairing:
    """That of one file."""
    return (pairings_in(path.parent) if path.is_file() else {}).get(path) or Pairing(_part(path).role, None, [])


def first_part(path: Path, pairing: Pairing | None = None) -> Path:
    """The magnitude or real part that stands for `path`'s pair, or `path` itself."""
    role, partner, _ = pairing or pairing_of(path)
    return partner if partner and role in ("phase", "imaginary") else path

"""Choosing the scan among the variables of a MATLAB, NumPy, PyTorch or HDF5 file."""

import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from mrifeat._core.errors import InputError, require
from mrifeat.scans.formats.arrays import Convention, Stored, array_source, likely_options
from mrifeat.scans.options import ReadOptions
from mrifeat.scans.source import MIN_MATRIX, Source

_MASK = re.compile(r"mask|^samp|pattern|^roi|^pdf$|^seg|^label", re.IGNORECASE)
_LISTED = 20
_SENSITIVITIES = re.compile(r"sens|maps?$|^csm|^b1", re.IGNORECASE)


def listing(variables: Mapping[str, Stored]) -> str:
    """What a file holds, for a message."""
    return ", ".join(f"{name} {stored}" for name, stored in list(variables.items())[:_LISTED]) or "no numeric array"


def variables_source(
    variables: Mapping[str, Stored], convention: Convention, options: ReadOptions, **described: Any
) -> Source:
    """Describe the variable that `options.key` names, or the only one that could be a scan."""
    held = listing(variables)
    if options.key is not None:
        require(options.key in variables, f"has no array named {options.key!r}; it holds {held}: correct --key (key=)")
        return array_source(variables[options.key], convention, options, **described)
    large = {
        name: stored for name, stored in variables.items() if sum(size >= MIN_MATRIX for size in stored.shape) >= 2
    }
    scans = {
        name: stored
        for name, stored in large.items()
        if not (stored.is_boolean or _MASK.search(name.rpartition(".")[2]))
    }
    require(large, f"holds no image-sized array, only {held}")
    if not scans and len(large) == 1 and len(variables) == 1:  # a file that is a mask
        return replace(array_source(large.popitem()[1], convention, options), not_anatomy="a mask")
    require(scans, f"holds only what seems to be a mask, {held}: if that is wrong, name it with --key (key=)")
    if len(scans) == 1:
        return array_source(scans.popitem()[1], convention, options)
    key = max(
        scans, key=lambda name: (not _SENSITIVITIES.search(name), scans[name].is_complex is True, scans[name].size)
    )
    raise InputError(
        f"holds {held}, and must be told which is the scan: {likely_options(scans[key], convention, options, key)}"
    )

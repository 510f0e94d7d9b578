"""Telling anatomy from the other images that lie beside it: by what a file says of itself, and by its pixels last."""

import re
from collections.abc import Mapping
from typing import Any

from torch import Tensor

from mrifeat.images.tissue import has_phase

Tags = Mapping[str, Any]
"""DICOM's attributes by keyword, as a file or a BIDS sidecar gives them."""

LABEL_MAP = "a mask or a label map"
COLOUR_PICTURE = "a colour picture"

_LOCALISER = r"locali[sz]er|\w*scout\w*|survey|3 ?pl(ane)? loc"
# FA before a number is a flip angle.
_MAP = r"e?adc|(col)?fa(?! ?\d)|(t[12]|r[12]|t2star|r2star|chi|b[01]|tb1|field) ?map\w*|phasediff|fmap"
# Whole words of an image's type or description, or the last word of a file's name.
_WORDS = {
    _LOCALISER: "a localiser",
    _MAP: "a parameter or field map",
    r"mip|minip|projection image": "a projection",
    r"screen ?(save|shot)|report|protocol summary": "a screen save or a report",
}
_LABEL_NAME = r"mask|[dp]seg|probseg|seg|segmentation|labels?"
_SECONDARY_CAPTURE = "1.2.840.10008.5.1.4.1.1.7"

_MOST_LABELS = 256
_FLAT_SHARE = 0.8  # of neighbours that are equal. Label maps have about 0.9, and 8-bit scans under 0.5.
_WRAPPED_SHARE = 1e-3  # of the pixels, that lie at a jump across the whole range


def by_tags(tags: Tags) -> str | None:
    """What an image is, if its attributes say that it is no MR anatomy."""
    image_type = [str(word).upper() for word in tags.get("ImageType") or ()]
    if tags.get("Modality") not in (None, "", "MR"):
        return f"of modality {tags['Modality']}"
    if str(tags.get("BurnedInAnnotation")).upper() in ("YES", "TRUE"):
        return "a picture with text burnt in"
    if tags.get("SamplesPerPixel") == 3:
        return COLOUR_PICTURE
    if {str(tags.get(key)).lower() for key in ("Units", "RescaleType")} & {"hz", "rad/s"}:
        return "a field map"
    # A protocol's name is shared by its anatomical and its derived series, so it tells only of localisers.
    described = " ".join([*image_type, str(tags.get("SeriesDescription", "")), *(tags.get("BidsGuess") or ())[1:]])
    for words, kind in _WORDS.items():
        text = f"{described} {tags.get('ProtocolName', '')}" if words == _LOCALISER else described
        if re.search(rf"\b({words})\b", re.sub(r"[\W_]+", " ", text.lower())):
            return kind
    is_secondary = image_type[:2] == ["DERIVED", "SECONDARY"] and "DIXON" not in image_type
    if is_secondary or str(tags.get("SOPClassUID")).startswith(_SECONDARY_CAPTURE):
        return "a secondary image, made after the examination"
    return None


def by_name(stem: str) -> str | None:
    """What an image is, if the last word of its file's name says that it is no anatomy, as BIDS' suffixes do."""
    last_word = re.split(r"[_.\- ]", stem.lower())[-1]
    kinds = {_LABEL_NAME: LABEL_MAP, **_WORDS}
    return next((kind for words, kind in kinds.items() if re.fullmatch(rf"({words})\d?", last_word)), None)


def by_pixels(images: Tensor) -> str | None:
    """What slices `(slices, H, W)` are, if they plainly hold labels or a wrapped phase."""
    if has_phase(images):
        return None
    values = images.real[:, ::4]
    low, high = float(values.min()), float(values.max())
    if low == high:
        return None
    steps = values.diff(dim=2).abs()
    has_two_values = not ((values > low) & (values < high)).any()
    is_flat = (steps[values[:, :, 1:] != low] == 0).float().mean() > _FLAT_SHARE
    if has_two_values or (is_flat and (values == values.round()).all() and len(values.unique()) <= _MOST_LABELS):
        return LABEL_MAP
    # Images in [−1, 1] are centred too, but have their background at the bottom.
    is_centred = low < 0 < high and abs(low + high) < 0.02 * high and (values < 0.9 * low).float().mean() < 0.15
    wraps = (steps > 0.9 * (high - low)).float().mean() > _WRAPPED_SHARE
    return "a wrapped phase (to pair it, name it and its magnitude NAME_ph and NAME)" if is_centred and wraps else None


def left_out(kind: str) -> str:
    """The reason that a user is given."""
    return f"is {kind}, and no anatomy: --all-images (all_images=True) takes it all the same"

"""Normalised, masked and labelled volumes, as challenges ship them."""

import nibabel
import numpy as np
import pytest
import torch
from scipy import ndimage

from mrifeat import collect_patches, read_scan
from mrifeat.images.tissue import body_mask, tissue_mask

from factories import write_nifti

RADIUS = np.hypot(*np.mgrid[-1:1:200j, -1:1:200j])
INSIDE = np.broadcast_to(RADIUS < 0.6, (3, 200, 200))
NOISE = np.random.default_rng(0).standard_normal(INSIDE.shape)
TEXTURE = np.tanh(10 * ndimage.gaussian_filter(NOISE[::-1], (0, 3, 3)))
HEAD = np.abs(INSIDE * (600 + 300 * TEXTURE) + 3 * NOISE).astype(np.float32)
Z_SCORED = (HEAD - HEAD[INSIDE].mean()) / HEAD[INSIDE].std()
NORMALISED = {
    "z-scored": Z_SCORED,
    "z-scored on zeros": Z_SCORED * INSIDE,
    "signed": 2 * HEAD / HEAD.max() - 1,
    "NaN": np.where(INSIDE, HEAD, np.nan),
    "z-scored on NaN": np.where(INSIDE, Z_SCORED, np.nan),
    "stripped, of low contrast": INSIDE * (600 + 60 * TEXTURE + 35 * NOISE),
    "noise about zero": INSIDE * np.where(RADIUS < 0.2, -300, 600) + 3 * NOISE,
}


@pytest.mark.parametrize("name", NORMALISED)
def test_background_is_background_and_brain_is_tissue(tmp_path, name):
    patches, _ = collect_patches(write_nifti(tmp_path / "a.nii", NORMALISED[name].astype(np.float32)))
    assert len(patches) == 30
    assert min(INSIDE[0, top : top + 90, left : left + 90].mean() for _, top, left in patches.positions.tolist()) > 0.4
    image = patches.image(0).abs()
    assert image[:20].mean() < 0.02 * image.max()
    assert tissue_mask(read_scan(tmp_path / "a.nii").images.mT)[0][RADIUS < 0.55].float().mean() > 0.95


def test_the_body_includes_lungs_and_ends_at_the_skin():
    chest = torch.from_numpy(np.where(RADIUS < 0.4, np.abs(3 * NOISE), HEAD))
    assert not tissue_mask(chest)[:, RADIUS < 0.3].any()
    assert body_mask(chest)[:, RADIUS < 0.59].all()
    assert not body_mask(chest)[:, RADIUS > 0.67].any()
    assert np.array_equal(body_mask(torch.from_numpy(Z_SCORED * INSIDE)), INSIDE)


def test_label_maps_are_never_anatomy(tmp_path):
    labels = np.digitize(RADIUS, [0.2, 0.5, 0.8])[None].repeat(3, 0).astype(np.uint8)
    write_nifti(tmp_path / "image_1.nii", (HEAD / 8).astype(np.uint8))
    write_nifti(tmp_path / "label_1.nii", 3 - labels)
    write_nifti(tmp_path / "labelsTr/case_00.nii", 63.0 * (3 - labels))
    declared = nibabel.load(write_nifti(tmp_path / "atlas.nii", HEAD), mmap=False)
    declared.header.set_intent("label")
    nibabel.save(declared, tmp_path / "atlas.nii")
    patches, account = collect_patches(tmp_path)
    assert patches.subjects == (str(tmp_path / "image_1.nii"),)
    assert ["label map" in error.reason for error in account.found.skipped] == [True] * 3

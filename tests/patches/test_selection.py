import logging
import shutil

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage

from mrifeat import PatchSet, Selection, collect_patches
from mrifeat.patches.patchset import rank_within

from factories import kspace_of, noise, phantom, write_h5, write_scan


def test_mixed_files_make_one_set_whose_patches_lie_where_it_says(tmp_path):
    volumes = {"a.h5": phantom(2, (100, 93)), "b.h5": phantom(5, (96, 130), 1)}
    write_scan(tmp_path / "a.h5", volumes["a.h5"], coils=2)
    write_scan(tmp_path / "b.h5", volumes["b.h5"], coils=1, seed=1)
    patches, _ = collect_patches(tmp_path, Selection(slices=3, patches_per_slice=4))
    assert [origin.slice for origin in patches.origins] == [0, 1, 1, 2, 3]
    assert patches[:].shape == (20, 90, 90)
    for patch, (index, top, left) in zip(patches[:], patches.positions.tolist(), strict=True):
        origin = patches.origins[index]
        expected = volumes[origin.file[-4:]][origin.slice, top : top + 90, left : left + 90]
        np.testing.assert_allclose(patch.abs(), np.abs(expected), atol=0.02)


def test_patches_follow_the_seed(root):
    first, again, other = (collect_patches(root, Selection(subjects=2, seed=seed))[0] for seed in (0, 0, 1))
    assert torch.equal(first[:], again[:])
    assert len(first.subjects) == 2
    assert not torch.equal(first.positions, other.positions)


@pytest.mark.parametrize("peak", [1e-10, 1e3])
def test_scale_does_not_matter(tmp_path, peak):
    unit, scaled = (collect_patches(write_scan(tmp_path / "a.h5", s * phantom(1, (128, 128))))[0] for s in (1, peak))
    assert torch.equal(unit.positions, scaled.positions)
    torch.testing.assert_close(scaled[:] / peak, unit[:], atol=1e-3, rtol=0)


@pytest.mark.parametrize("kind", ["complex", "zero-filled", "root-sum-of-squares"])
def test_no_patches_from_noise(tmp_path, kind):
    volume = np.zeros((2, 260, 260), np.complex64)
    volume[1, :120, :120] = phantom(1, (120, 120))
    draws = 0.03 * noise(np.random.default_rng(0), (8, *volume.shape))
    if kind == "zero-filled":
        draws[0] = 2 * ndimage.gaussian_filter(draws[0], (0, 0.8, 0.8))
    draws[0] += volume
    patches, _ = collect_patches(np.linalg.norm(draws, axis=0) if kind == "root-sum-of-squares" else draws[0])
    assert [origin.slice for origin in patches.origins] == [1]
    assert patches.positions[:, 1:].max() < 80


def test_a_file_of_noise_alone_is_an_error(tmp_path):
    path = write_h5(tmp_path / "a.h5", kspace=noise(np.random.default_rng(0), (2, 4, 128, 128)).astype(np.complex64))
    with pytest.raises(ValueError, match="only noise"):
        collect_patches(path)


def test_dim_tissue_inside_a_bright_rim_gives_patches(tmp_path):
    radius = np.hypot(*np.mgrid[-1:1:240j, -1:1:240j])
    image = np.select([radius > 0.95, radius > 0.9], [0, 1], 0.05) + 0.004 * noise(
        np.random.default_rng(0), radius.shape
    )
    patches, _ = collect_patches(write_scan(tmp_path / "a.h5", image[None]), Selection(patches_per_slice=50))
    assert len(patches) == 50
    assert (patches[:].abs().amax((1, 2)) < 0.1).any()


def test_bad_files_are_named_and_replaced_by_other_subjects(tmp_path, caplog):
    write_scan(tmp_path / "good.h5")
    (tmp_path / "cut.h5").write_bytes((tmp_path / "good.h5").read_bytes()[:5000])
    kspace = kspace_of(phantom())
    kspace[1, 0, 3, 3] = np.nan
    write_h5(tmp_path / "nan.h5", kspace=kspace)
    write_scan(tmp_path / "small.h5", phantom(1, (64, 64)), seed=2)
    with caplog.at_level(logging.INFO):
        patches, _ = collect_patches(tmp_path, Selection(subjects=2))
    assert patches.subjects == ("patient-0",)
    for words in ("Skipped 3", "cut.h5 cannot be read", "nan.h5 has NaN", "smaller than a 90×90", "fewer than"):
        assert words in caplog.text
    (tmp_path / "good.h5").unlink()
    with pytest.raises(ValueError, match="no usable scan"):
        collect_patches(tmp_path)


def test_a_subjects_slices_are_shared_among_its_files(tmp_path):
    for seed, count in enumerate((1, 6, 6)):
        write_scan(tmp_path / f"{seed}.h5", phantom(count, seed=seed), coils=1, subject="one")
    patches, _ = collect_patches(tmp_path, Selection(slices=7))
    assert [origin.file[-4] for origin in patches.origins] == list("0111222")


def test_a_saved_set_stands_in_for_scans_and_keeps_each_slice_once(root, tmp_path):
    patches, _ = collect_patches(root, Selection(patches_per_slice=50))
    patches.save(tmp_path / "set")
    assert (tmp_path / "set").stat().st_size < 1.05 * 21 * 104 * 104 * 8
    loaded, _ = collect_patches(tmp_path / "set")
    assert torch.equal(loaded[:], patches[:])
    assert loaded.origins == patches.origins
    kept, _ = collect_patches(tmp_path / "set", Selection(exclude={"patient-0"}))
    assert torch.equal(kept[:], patches[patches.subject_ids > 0])
    assert torch.equal(PatchSet.load(tmp_path / "set").image(20), patches.image(20))


def test_a_moved_file_with_no_subject_is_still_excluded(tmp_path):
    seen, _ = collect_patches(write_h5(tmp_path / "a.h5", kspace=kspace_of(phantom())))
    shutil.move(tmp_path / "a.h5", tmp_path / "b.h5")
    with pytest.raises(ValueError, match="other subjects"):
        collect_patches(tmp_path, Selection(exclude={origin.checksum for origin in seen.origins}))


@given(st.lists(st.integers(0, 4), min_size=1))
def test_rank_within(groups):
    assert rank_within(torch.tensor(groups)).tolist() == [groups[:i].count(group) for i, group in enumerate(groups)]

"""Nothing stale is returned, no damage passes, and no adapted subject is scored."""

import json
import pickle
import shutil
from dataclasses import replace
from functools import partial
from pathlib import Path
from unittest.mock import Mock

import h5py
import pytest
from hypothesis import given
from hypothesis import strategies as st

import mrifeat
from mrifeat import Encoder, MemoryBank, PatchSet, ReadOptions
from mrifeat.adaptation import workflow
from mrifeat.encoder.model import seen_by
from recon.training import train

from factories import write_scan

RECON = {"cascades": 1, "channels": 4, "layers": 2, "steps": 1, "device": "cpu"}


@pytest.fixture
def adapt(weights, tiny_config):
    return partial(mrifeat.adapt, config=tiny_config, weights=weights, steps=0, device="cpu")


@pytest.fixture
def sites(tmp_path):
    """Two folders with the same names, shapes and patch positions."""
    for site in range(2):
        for number in range(2):
            write_scan(tmp_path / f"site{site}/scan{number}.h5", seed=20 + 2 * site + number, coils=1)
    return tmp_path / "site0", tmp_path / "site1"


def test_a_run_resumes_on_its_own_scans_wherever_they_lie_and_on_no_others(adapt, sites, tmp_path):
    runs = [partial(adapt, out=tmp_path / "a"), lambda data, **more: train([data], tmp_path / "b", **RECON, **more)]
    moved = shutil.copytree(sites[0], tmp_path / "moved")
    for run in runs:
        run(sites[0])
        run(moved, resume=True)
        with pytest.raises(ValueError, match="content was"):
            run(sites[1], resume=True)


def test_a_fingerprint_follows_the_pixels_but_not_their_rounding(sites):
    patches, _ = mrifeat.collect_patches(sites[0])
    rounded, other = (
        replace(patches, pixels=pixels) for pixels in (patches.pixels * (1 + 1e-7), patches.pixels.abs() + 0j)
    )
    assert rounded.fingerprint() == patches.fingerprint() != other.fingerprint()


def test_compare_measures_other_scans_again(root, sites, weights, tiny_config, tmp_path):
    options = {"config": mrifeat.load_recipe(tiny_config, steps=0), "methods": ["finetune"], "weights": weights}
    compare = partial(mrifeat.compare, root, "brain", tmp_path / "out", quick=True, landscape=False, **options)
    first, second = (compare(val=site, patches=40).references.metrics["pca"].mean for site in sites)
    assert first != second


@pytest.fixture(scope="module")
def stored(tmp_path_factory, run, root):
    folder = tmp_path_factory.mktemp("stored")
    mrifeat.index(run, root / "multicoil_train", folder / "bank")
    mrifeat.collect_patches(root / "multicoil_train")[0].save(folder / "set")
    return folder


def damage(source, path, start, length=64):
    content = bytearray(source.read_bytes())
    content[start : start + length] = bytes(byte ^ 1 for byte in content[start : start + length])
    path.write_bytes(content)
    return path


@given(st.floats(0, 0.9999))
def test_damage_anywhere_in_a_safetensors_file_is_found(stored, place):
    path = damage(stored / "set", stored / "damaged", int(place * (stored / "set").stat().st_size), 1)
    with pytest.raises(ValueError, match="damaged"):
        PatchSet.load(path)


@pytest.mark.parametrize("name", ["features", "positions", "origins", "slices/0", "encoder/trunk.conv1.weight"])
def test_damage_in_any_part_of_a_bank_is_found(stored, root, tmp_path, name):
    with h5py.File(stored / "bank") as file:
        start = file[name].id.get_offset() or file[name].id.get_chunk_info(0).byte_offset
    with pytest.raises(ValueError, match="is damaged"):
        mrifeat.retrieve(damage(stored / "bank", tmp_path / "bank", start), root / "multicoil_val", k=90, count=1)


def test_extending_a_damaged_bank_does_not_make_it_pass(stored, run, root, tmp_path):
    with h5py.File(stored / "bank") as file:
        path = damage(stored / "bank", tmp_path / "bank", file["features"].id.get_chunk_info(0).byte_offset)
    mrifeat.index(run, root / "multicoil_val/scan3.h5", path, add=True)
    with pytest.raises(ValueError, match="is damaged"):
        MemoryBank.load(path)


def test_a_damaged_record_is_refused_and_a_reformatted_one_is_not(run, root, tmp_path):
    record = shutil.copytree(run, tmp_path / "run") / "run.json"
    whole, encoder = json.loads(record.read_text()), mrifeat.Encoder.load(record.parent)
    record.write_text(json.dumps(whole, indent=8), newline="\r\n")
    subject = whole["data"]["subjects"][0]
    assert subject in seen_by(encoder).ids
    record.write_text(json.dumps(whole).replace(subject, subject[:-1] + "?"))
    with pytest.raises(ValueError, match=r"run\.json is damaged"):
        mrifeat.evaluate(encoder, root)


def test_a_record_from_a_later_release_is_refused(run, root, tmp_path):
    record = shutil.copytree(run, tmp_path / "run") / "run.json"
    record.write_text(json.dumps(json.loads(record.read_text()) | {"format_version": 99}))
    with pytest.raises(ValueError, match="too new"):
        mrifeat.evaluate(record.parent, root)


@pytest.fixture
def repeat(tmp_path):
    """A root whose val folder has a second scan of a train subject, and a CSV that says so."""
    for name, seed in {"train/a": 0, "train/b": 1, "val/again": 2, "val/c": 3, "val/d": 4}.items():
        write_scan(tmp_path / f"data/{name}.h5", seed=seed, coils=1)
    (tmp_path / "s.csv").write_text("file,subject\na,Ann\nagain,Ann\nb,Bo\nc,Cy\nd,Di\n")
    return tmp_path / "data", ReadOptions(subjects=tmp_path / "s.csv")


def scored(encoder, data, options=None):
    evaluation = mrifeat.evaluate(encoder, data, quick=True, patches=40, options=options)
    return sorted({Path(origin.file).stem for origin in evaluation.bench.patches.origins}), evaluation.notes


@pytest.mark.parametrize("told", ["adapt", "evaluate"])
def test_a_csv_given_to_one_command_is_enough(adapt, repeat, tmp_path, told):
    data, options = repeat
    adapt(data / "train", out=tmp_path / "run", options=options if told == "adapt" else None)
    assert scored(tmp_path / "run", data / "val", options if told == "evaluate" else None) == (["c", "d"], [])


def test_an_encoder_in_memory_knows_its_subjects_and_one_alone_says_that_it_does_not(adapt, repeat, run, tmp_path):
    data, _ = repeat
    encoder, every = adapt(data), list(data.glob("*/*"))
    assert scored(encoder, every) == (["again", "c", "d"], [])
    assert b"patient-0" not in pickle.dumps(mrifeat.PerceptualLoss(encoder, mode="patch"))
    shutil.copy(run / "run.json", tmp_path)  # another encoder's
    encoder.save(tmp_path / "alone")
    for unknown in (Encoder.load(tmp_path / "alone"), adapt(data, anchor=tmp_path / "alone", weights=None)):
        assert "not known" in scored(unknown, data)[1][0]


def test_ctrl_c_says_how_to_go_on(cli, monkeypatch):
    monkeypatch.setattr(workflow, "adapt", Mock(side_effect=KeyboardInterrupt))
    result = cli("adapt", "--anatomy", "brain")
    assert (result.status, "--resume" in result.err) == (130, True)

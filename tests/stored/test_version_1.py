"""Files that commit 2478e9c wrote open whole, and give the results that they gave there."""

import json
import shutil
from pathlib import Path

import h5py
import numpy as np
import pytest
import torch
from safetensors.torch import load_file

import mrifeat
from mrifeat import Encoder, MemoryBank, ProjectAndProbe, RunFolder
from recon import problem
from recon.applying import apply
from recon.training import train

from factories import assert_embeds, images, relative_error

VERSION = 1
ADAPTING = {"anchor": "grid.safetensors", "device": "cpu", "precision": "float32", "resume": True}
TRAINING = {"init": Path("modl"), "steps": 3, "device": "cpu", "resume": True}


def test_a_patch_set(patches, expected):
    assert patches.positions.tolist() == expected["patches"]["positions"]
    assert mrifeat.digest({"": patches[:]}) == expected["patches"]["digest"]
    assert [(origin.slice, len(origin.checksum)) for origin in patches.origins] == [(0, 12), (1, 12)]


@pytest.mark.parametrize("name", ["grid", "mlp"])
def test_an_encoder_as_stored_and_as_saved_again(name, patches, expected, tmp_path):
    Encoder.load(f"{name}.safetensors").save(tmp_path / "again")
    for encoder in map(Encoder.load, (f"{name}.safetensors", tmp_path / "again")):
        torch.testing.assert_close(encoder.state_dict(), load_file(f"{name}.safetensors"), rtol=0, atol=0)
        assert (encoder.provenance.anatomy, encoder.provenance.recipe) == ("brain", {"method": "few-max"})
        assert encoder.fingerprint() == expected["encoders"][name]["fingerprint"]
        assert_embeds(encoder, patches, expected["encoders"][name]["embeddings"])


def test_a_run_record(patches, expected):
    assert RunFolder(Path("adapted"), "encoder.safetensors").record() == json.loads(
        Path("adapted/run.json").read_text()
    )
    encoder = mrifeat.adapt(patches, out="adapted", config=mrifeat.Recipe(batch_size=4, steps=0), **ADAPTING)
    assert encoder.fingerprint() == expected["encoders"]["grid"]["fingerprint"]
    with pytest.raises(ValueError, match="other subjects"):
        mrifeat.evaluate("adapted", patches)


def test_an_adaptations_checkpoint_resumes(patches, expected):
    encoder = mrifeat.adapt(patches, out="adapting", config=mrifeat.Recipe(batch_size=4, steps=3), **ADAPTING)
    losses = json.loads(Path("adapting/run.json").read_text())["losses"]
    np.testing.assert_allclose(losses, expected["adaptation"]["losses"], rtol=1e-3)
    assert_embeds(encoder, patches, expected["adaptation"]["embeddings"])


@pytest.mark.parametrize("name", ["scans.bank", "features.bank"])
def test_a_banks_neighbours(name, expected):
    bank = MemoryBank.load(name)
    distances, indices = bank.search(bank.features, 3)
    assert indices.tolist() == expected["bank"]["indices"]
    np.testing.assert_allclose(distances, expected["bank"]["distances"], atol=1e-6)


def test_a_banks_images_origins_and_encoder(patches, expected):
    file = MemoryBank.load("scans.bank").file
    assert (tuple(file.origins), file.positions.tolist()) == (patches.origins, patches.positions.tolist())
    assert relative_error(file.image(1), patches.image(1) / patches.image(1).abs().max()) < 0.01
    assert_embeds(file.encoder(), patches, expected["encoders"]["grid"]["embeddings"])
    assert mrifeat.index("grid.safetensors", patches, shutil.copy("scans.bank", "copy"), add=True).duplicate_slices == 2


def test_a_bank_is_extended_into_the_current_version(patches, tmp_path):
    old, path = MemoryBank.load("scans.bank"), shutil.copy("scans.bank", tmp_path)
    mrifeat.index("grid.safetensors", images(1, 96), path, add=True)
    new = MemoryBank.load(path)
    assert (new.file.has_checksums, new.file.origins[:2], len(new.file.origins)) == (True, old.file.origins, 3)
    assert torch.equal(new.features[: len(old)], old.features)
    assert torch.equal(new.file.image(1), old.file.image(1))


def test_a_probe(expected):
    probe, features = ProjectAndProbe.load("probe.safetensors"), np.array(expected["probe"]["features"])
    assert (probe.predict(features).tolist(), probe.encoder_) == (expected["probe"]["labels"], "0123456789ab")
    np.testing.assert_allclose(probe.predict_proba(features), expected["probe"]["probabilities"], atol=1e-12)
    np.testing.assert_allclose(probe.transform(features), expected["probe"]["projected"], atol=1e-12)


@pytest.fixture
def released_maps(monkeypatch):
    """The scan's tissue touches its border, where the release's maps and targets lost a third of it."""
    monkeypatch.setattr(problem, "mend_maps", lambda maps, *_: maps)
    monkeypatch.setattr(problem, "restore_lost_signal", lambda combined, _: combined)


@pytest.mark.usefixtures("released_maps")
@pytest.mark.parametrize("model", ["modl", "varnet"])
def test_a_reconstruction_network(model, tmp_path):
    (written,), _ = apply(Path(model), [Path("scans")], tmp_path, device="cpu")
    with h5py.File(written) as now, h5py.File(f"{model}-images/a.h5") as then:
        assert relative_error(now["reconstruction"], then["reconstruction"]) < 1e-3


def test_modl_gives_what_it_gave_in_0_2_with_nothing_stubbed(tmp_path):
    """The array is every third pixel of the first slice that commit bf64bf7's `apply` made with this network."""
    (written,), _ = apply(Path("modl"), [Path("scans")], tmp_path, device="cpu")
    with h5py.File(written) as now:
        then = np.load(Path(__file__).with_name("version-1-modl.npy"))
        assert relative_error(now["reconstruction"][:1, ::3, ::3], then) < 1e-3


@pytest.mark.usefixtures("released_maps")
def test_a_reconstructions_checkpoint_resumes(expected):
    losses = train([Path("scans")], Path("training"), **TRAINING)["losses"]
    np.testing.assert_allclose(losses, expected["reconstruction"]["losses"], rtol=5e-3)  # bfloat16, where there is any


def test_a_checkpoint_with_the_perceptual_term_resumes():
    taken = []
    out, encoder = Path("training-perceptual"), Path("grid.safetensors")
    train([Path("scans")], out, encoder=encoder, progress=lambda done, *_: taken.append(done), **TRAINING)
    assert taken == [2, 3]


@pytest.mark.parametrize("name", ["grid", "mlp"])
def test_an_encoder_gives_a_loss_of_its_own(name, patches):
    pair = patches[:2].roll(1, 2), patches[:2]
    assert mrifeat.PerceptualLoss()(*pair) != mrifeat.PerceptualLoss(f"{name}.safetensors")(*pair) > 0

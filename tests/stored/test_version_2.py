"""Files that commit bf64bf7 wrote open whole, and give the results that they gave there."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors import safe_open
from safetensors.torch import load_file

import mrifeat
from mrifeat import Encoder, MemoryBank, ProjectAndProbe, Recipe
from recon.training import train

from factories import assert_embeds, images, relative_error

VERSION = 2
ADAPTING = {"anchor": "pooled.safetensors", "device": "cpu", "precision": "float32", "resume": True}
TRAINING = {"init": Path("modl"), "steps": 3, "device": "cpu", "resume": True}


def test_an_encoder_and_its_noise_filter_as_stored_and_as_saved_again(patches, expected, tmp_path):
    again = tmp_path / "again"
    Encoder.load("pooled.safetensors").save(again)
    torch.testing.assert_close(load_file(again), load_file("pooled.safetensors"), rtol=0, atol=0)
    assert any(name.startswith("grain.") for name in load_file(again))
    with safe_open(again, "pt") as file:
        assert json.loads(file.metadata()["mrifeat"])["grain"] == {"level": 0.0125}
    for encoder in map(Encoder.load, ("pooled.safetensors", again)):
        assert encoder.fingerprint() == expected["encoder"]["fingerprint"]
        assert_embeds(encoder, patches, expected["encoder"]["embeddings"])


def test_a_run_record(patches, expected):
    stored = json.loads(Path("adapted/run.json").read_text())
    assert stored.pop("checksum")
    assert mrifeat.RunFolder(Path("adapted"), "encoder.safetensors").record() == stored
    encoder = mrifeat.adapt(patches, out="adapted", config=Recipe(batch_size=4, steps=0), **ADAPTING)
    assert encoder.fingerprint() == expected["encoder"]["fingerprint"]
    with pytest.raises(ValueError, match="other subjects"):
        mrifeat.evaluate("adapted", patches)


@pytest.mark.parametrize(("name", "settings"), [("default", {}), ("finetune", {"method": "finetune"})])
def test_an_adaptations_checkpoint_resumes(patches, expected, name, settings):
    encoder = mrifeat.adapt(patches, out=name, config=Recipe(batch_size=4, steps=3, **settings), **ADAPTING)
    losses = json.loads(Path(name, "run.json").read_text())["losses"]
    np.testing.assert_allclose(losses, expected["adaptations"][name]["losses"], rtol=1e-3)
    assert_embeds(encoder, patches, expected["adaptations"][name]["embeddings"])


def test_a_bank(patches, expected, tmp_path):
    bank = MemoryBank.load("scans.bank")
    distances, indices = bank.search(bank.features, 3)
    assert indices.tolist() == expected["bank"]["indices"]
    np.testing.assert_allclose(distances, expected["bank"]["distances"], atol=1e-6)
    assert (tuple(bank.file.origins), bank.file.positions.tolist()) == (patches.origins, patches.positions.tolist())
    assert relative_error(bank.file.image(1), patches.image(1) / patches.image(1).abs().max()) < 0.01
    assert_embeds(bank.file.encoder(), patches, expected["encoder"]["embeddings"])
    path = shutil.copy("scans.bank", tmp_path)
    assert mrifeat.index("pooled.safetensors", images(1, 96), path, add=True).added_slices == 1
    assert torch.equal(MemoryBank.load(path).features[: len(bank)], bank.features)


def test_a_probe(expected):
    probe, stored = ProjectAndProbe.load("probe.safetensors"), expected["probe"]
    features = np.array(stored["features"])
    assert (probe.predict(features).tolist(), probe.encoder_) == (stored["labels"], "0123456789ab")
    np.testing.assert_allclose(probe.predict_proba(features), stored["probabilities"], atol=1e-12)
    np.testing.assert_allclose(probe.transform(features), stored["projected"], atol=1e-12)
    assert (probe.region_.prototypes.tolist(), probe.region_.radius) == (stored["prototypes"], stored["radius"])


def test_a_reconstructions_checkpoint_resumes(expected):
    losses = train([Path("scans")], Path("training"), **TRAINING)["losses"]
    np.testing.assert_allclose(losses, expected["reconstruction"]["losses"], rtol=5e-3)  # bfloat16, where there is any


def test_a_checkpoint_with_the_perceptual_term_resumes():
    taken = []
    out, encoder = Path("training-perceptual"), Path("pooled.safetensors")
    train([Path("scans")], out, encoder=encoder, progress=lambda done, *_: taken.append(done), **TRAINING)
    assert taken == [2, 3]

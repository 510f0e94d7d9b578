"""How `version-1.tar.xz` was made. It needs commit 2478e9c, whose files and results it records:

    git worktree add ../released 2478e9c && PYTHONPATH=../released:tests python tests/stored/write_version_1.py

The files are whole and untouched. They pack small because every large tensor repeats a short seeded pattern.
"""

import json
from contextlib import suppress
from pathlib import Path
from shutil import copytree, rmtree

import numpy as np
import torch

import mrifeat
from mrifeat.encoder import Architecture, Provenance
from recon.applying import apply
from recon.training import train

from factories import phantom, write_scan
from patterns import fill, interrupt, pack, patterned_checkpoints

RECIPE = mrifeat.Recipe(batch_size=4, steps=3)
NETWORK = {"cascades": 2, "channels": 4, "layers": 3, "rows": 32, "device": "cpu"}


def write_encoders(patches):
    expected = {}
    for name, architecture in {"grid": Architecture(), "mlp": Architecture(stem="random", head="mlp")}.items():
        encoder = fill(mrifeat.Encoder(architecture))
        encoder.provenance = Provenance("brain", recipe={"method": "few-max"})
        encoder.save(f"{name}.safetensors")
        embeddings = encoder.embed(patches, precision="float32")
        expected[name] = {"fingerprint": encoder.fingerprint(), "embeddings": embeddings.tolist()}
    return expected


def write_adaptation(patches):
    """An interrupted run, and the record and results of the same run resumed."""
    settings = {"config": RECIPE, "anchor": "grid.safetensors", "device": "cpu", "precision": "float32"}
    with patterned_checkpoints(), suppress(KeyboardInterrupt):
        mrifeat.adapt(patches, out="adapting", progress=interrupt, **settings)
    encoder = mrifeat.adapt(patches, out=copytree("adapting", "resumed"), resume=True, **settings)
    losses = json.loads(Path("resumed/run.json").read_text())["losses"]
    rmtree("resumed")
    mrifeat.adapt(patches, out="adapted", steps=0, **settings)
    return {"losses": losses, "embeddings": encoder.embed(patches, precision="float32").tolist()}


def write_bank(patches):
    mrifeat.index("grid.safetensors", patches, "scans.bank", device="cpu")
    bank = mrifeat.MemoryBank.load("scans.bank")
    mrifeat.MemoryBank(bank.features).save("features.bank")
    distances, indices = bank.search(bank.features, 3)
    return {"distances": distances.tolist(), "indices": indices.tolist()}


def write_probe():
    features = np.random.default_rng(0).standard_normal((60, 6))
    labels = np.array(["T1", "T2", "FLAIR"])[features[:, :3].argmax(1)]
    probe = mrifeat.ProjectAndProbe(random_state=0).project(features[:40], labels[:40]).fit(features[40:], labels[40:])
    probe.encoder_ = "0123456789ab"
    probe.save("probe.safetensors")
    results = {"probabilities": probe.predict_proba, "labels": probe.predict, "projected": probe.transform}
    return {"features": features[:5].tolist()} | {name: call(features[:5]).tolist() for name, call in results.items()}


def write_reconstruction():
    scans = [write_scan(Path("scans/a.h5"), phantom(1, (40, 90)), coils=2).parent]
    for model in ("modl", "varnet"):
        train(scans, Path(model), model=model, steps=30, **NETWORK)
        apply(Path(model), scans, Path(f"{model}-images"), device="cpu")
    settings = {"init": Path("modl"), "steps": 3, "device": "cpu"}
    for name, encoder in {"training": None, "training-perceptual": Path("grid.safetensors")}.items():
        with suppress(KeyboardInterrupt):
            train(scans, Path(name), encoder=encoder, progress=interrupt, **settings)
    losses = train(scans, copytree("training", Path("resumed")), resume=True, **settings)["losses"]
    rmtree("resumed")
    return {"losses": losses}


def write_all():
    torch.cpu._is_avx512_bf16_supported = lambda: False  # so that any processor can repeat the results
    slices = torch.from_numpy(np.round(256 * phantom(2, (96, 100))) / 256)
    patches, _ = mrifeat.collect_patches(slices, mrifeat.Selection(patches_per_slice=3))
    patches.save("patches.safetensors")
    expected = {
        "patches": {"positions": patches.positions.tolist(), "digest": mrifeat.digest({"": patches[:]})},
        "encoders": write_encoders(patches),
        "adaptation": write_adaptation(patches),
        "bank": write_bank(patches),
        "probe": write_probe(),
        "reconstruction": write_reconstruction(),
    }
    Path("expected.json").write_text(json.dumps(expected))


if __name__ == "__main__":
    pack("version-1.tar.xz", write_all)

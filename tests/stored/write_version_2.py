"""How `version-2.tar.xz` was made. It needs commit bf64bf7, whose files and results it records:

    git worktree add ../released bf64bf7 && PYTHONPATH=../released:tests python tests/stored/write_version_2.py

The files are whole and untouched. They pack small because every large tensor repeats a short seeded pattern.
"""

import json
from contextlib import suppress
from pathlib import Path
from shutil import copytree, rmtree
from unittest.mock import patch

import numpy as np
import torch
from mrifeat.encoder.shipped import shipped_filter

import mrifeat
from mrifeat.probing.region import Region
from recon.training import train

from factories import phantom, write_scan
from patterns import fill, interrupt, pack, patterned_checkpoints

ADAPTING = {"anchor": "pooled.safetensors", "device": "cpu", "precision": "float32"}
RECIPES = {
    "default": mrifeat.Recipe(batch_size=4, steps=3),
    "finetune": mrifeat.Recipe(batch_size=4, steps=3, method="finetune"),
}


def embeddings(encoder, patches):
    return encoder.embed(patches, precision="float32").tolist()


def write_encoder(patches):
    encoder = fill(mrifeat.Encoder(mrifeat.Architecture(head="pooled")))
    encoder.provenance = mrifeat.Provenance("brain", recipe={"method": "few-max", "damage": True})
    encoder.grain = mrifeat.Grain(fill(shipped_filter()), 0.0125)
    encoder.save("pooled.safetensors")
    return {"fingerprint": encoder.fingerprint(), "embeddings": embeddings(encoder, patches)}


def write_adaptation(patches, name):
    """An interrupted run, and the results of the same run resumed."""
    with patterned_checkpoints(), suppress(KeyboardInterrupt):
        mrifeat.adapt(patches, out=name, config=RECIPES[name], progress=interrupt, **ADAPTING)
    encoder = mrifeat.adapt(patches, out=copytree(name, "resumed"), config=RECIPES[name], resume=True, **ADAPTING)
    losses = json.loads(Path("resumed/run.json").read_text())["losses"]
    rmtree("resumed")
    return {"losses": losses, "embeddings": embeddings(encoder, patches)}


def write_bank(patches):
    mrifeat.index("pooled.safetensors", patches, "scans.bank", device="cpu")
    bank = mrifeat.MemoryBank.load("scans.bank")
    distances, indices = bank.search(bank.features, 3)
    return {"distances": distances.tolist(), "indices": indices.tolist()}


def write_probe():
    features = np.random.default_rng(0).standard_normal((60, 6))
    labels = np.array(["T1", "T2", "FLAIR"])[features[:, :3].argmax(1)]
    probe = mrifeat.ProjectAndProbe(random_state=0).project(features[:40], labels[:40]).fit(features[40:], labels[40:])
    probe.encoder_, probe.region_ = "0123456789ab", Region.of(features, np.arange(60) // 10)
    probe.save("probe.safetensors")
    region = {"prototypes": probe.region_.prototypes.tolist(), "radius": probe.region_.radius}
    results = {"probabilities": probe.predict_proba, "labels": probe.predict, "projected": probe.transform}
    return region | {"features": features.tolist()} | {name: call(features).tolist() for name, call in results.items()}


def write_reconstruction():
    scans = [write_scan(Path("scans/a.h5"), phantom(1, (40, 90)), coils=2).parent]
    train(scans, Path("modl"), steps=30, cascades=2, channels=4, layers=3, rows=32, device="cpu")
    settings = {"init": Path("modl"), "steps": 3, "device": "cpu"}
    for name, encoder in {"training": None, "training-perceptual": Path("pooled.safetensors")}.items():
        with suppress(KeyboardInterrupt):
            train(scans, Path(name), encoder=encoder, progress=interrupt, **settings)
    losses = train(scans, copytree("training", Path("resumed")), resume=True, **settings)["losses"]
    rmtree("resumed")
    return {"losses": losses}


def write_all():
    slices = torch.from_numpy(np.round(256 * phantom(2, (96, 100))) / 256)
    patches, _ = mrifeat.collect_patches(slices, mrifeat.Selection(patches_per_slice=3))
    patches.save("patches.safetensors")
    expected = {
        "encoder": write_encoder(patches),
        "adaptations": {name: write_adaptation(patches, name) for name in RECIPES},
        "bank": write_bank(patches),
        "probe": write_probe(),
        "reconstruction": write_reconstruction(),
    }
    mrifeat.adapt(patches, out="adapted", config=mrifeat.Recipe(batch_size=4, steps=0), **ADAPTING)
    Path("expected.json").write_text(json.dumps(expected))


if __name__ == "__main__":
    with patch("torch.cpu.get_capabilities", dict):  # no bfloat16, so that any processor can repeat the results
        pack("version-2.tar.xz", write_all)

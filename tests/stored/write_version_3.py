"""How `version-3.tar.xz` was made, by release 0.3.0, whose files and results it records:

    PYTHONPATH=tests python tests/stored/write_version_3.py

Only the encoder's format is new, but a checkpoint and a record of the new default recipe are pinned with it.
"""

import json
from contextlib import suppress
from pathlib import Path
from shutil import copytree, rmtree
from unittest.mock import patch

import numpy as np
import torch

import mrifeat

from factories import phantom
from patterns import fill, interrupt, pack, patterned_checkpoints

ADAPTING = {"anchor": "centred.safetensors", "device": "cpu", "precision": "float32"}


def write_all():
    slices = torch.from_numpy(np.round(256 * phantom(2, (96, 100))) / 256)
    patches, _ = mrifeat.collect_patches(slices, mrifeat.Selection(patches_per_slice=3))
    patches.save("patches.safetensors")
    fill(mrifeat.Encoder(mrifeat.Architecture(head="centred"))).save("centred.safetensors")
    encoder = mrifeat.adapt(patches, out="adapted", config=mrifeat.Recipe(batch_size=4, steps=0), **ADAPTING)

    recipe = mrifeat.Recipe(batch_size=4, steps=3)
    with patterned_checkpoints(), suppress(KeyboardInterrupt):
        mrifeat.adapt(patches, out="default", config=recipe, progress=interrupt, **ADAPTING)
    resumed = copytree("default", Path("resumed"))
    mrifeat.adapt(patches, out=resumed, config=recipe, resume=True, **ADAPTING)
    expected = {
        "fingerprint": encoder.fingerprint(),
        "embeddings": encoder.embed(patches, precision="float32").tolist(),
        "losses": json.loads((resumed / "run.json").read_text())["losses"],
    }
    rmtree(resumed)
    Path("expected.json").write_text(json.dumps(expected))


if __name__ == "__main__":
    with patch("torch.cpu.get_capabilities", dict):  # no bfloat16, so that any processor can repeat the results
        pack("version-3.tar.xz", write_all)

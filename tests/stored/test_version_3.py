"""Files that release 0.3.0 wrote open whole, and give the results that they gave there."""

import json
from pathlib import Path

import numpy as np
import pytest

import mrifeat

from factories import assert_embeds

VERSION = 3


def test_an_encoder_and_its_record(patches, expected):
    encoder = mrifeat.Encoder.load("adapted")
    assert (encoder.fingerprint(), encoder.provenance.recipe["method"]) == (expected["fingerprint"], "closed-form")
    assert_embeds(encoder, patches, expected["embeddings"])
    with pytest.raises(ValueError, match="other subjects"):
        mrifeat.evaluate(encoder, patches)


def test_a_checkpoint_resumes(patches, expected):
    settings = {"anchor": "centred.safetensors", "device": "cpu", "precision": "float32", "resume": True}
    mrifeat.adapt(patches, out="default", config=mrifeat.Recipe(batch_size=4, steps=3), **settings)
    np.testing.assert_allclose(
        json.loads(Path("default/run.json").read_text())["losses"], expected["losses"], rtol=1e-3
    )

import json
import logging

import pytest
import torch
import torchvision
from hypothesis import given, settings
from hypothesis import strategies as st
from safetensors.torch import load_file, save_file

from mrifeat import Encoder, atomic
from mrifeat._core.storage import Format
from mrifeat.encoder.model import FORMAT, Architecture, Provenance
from mrifeat.images.filters import to_channels
from mrifeat.loss.dense import DenseFeatures

from factories import images

PATCHES = images(3, 90)


@settings(max_examples=5)
@given(st.floats(-10, 10), st.floats(0, 6.3))
def test_embedding_ignores_scale_and_global_phase(encoder, exponent, angle):
    features = encoder.embed(PATCHES * 10**exponent * torch.tensor(1j * angle).exp(), precision="float32")
    assert not features.requires_grad
    torch.testing.assert_close(features.norm(dim=1), torch.ones(3))
    torch.testing.assert_close(features, encoder.embed(PATCHES, precision="float32"), atol=1e-3, rtol=0)


def test_the_fast_embedding_is_the_networks_own(encoder):
    with torch.no_grad():
        plain = encoder(encoder.prepare(PATCHES))
    torch.testing.assert_close(encoder.embed(PATCHES, precision="float32"), plain, atol=1e-4, rtol=0)
    assert (encoder.embed(PATCHES.numpy(), precision="bfloat16") * plain).sum(1).min() > 0.99


def test_embedding_edge_cases(encoder):
    assert encoder.embed(torch.zeros(1, 90, 90)).isfinite().all()
    assert encoder.embed(PATCHES[:0]).shape == (0, 128)
    with pytest.raises(ValueError, match=r"\(3, 64, 64\)"):
        encoder.embed(images(3, 64))
    with pytest.raises(ValueError, match="NaN"):
        encoder.embed(PATCHES * torch.nan)


def test_the_aligned_stem_sees_a_magnitude_as_imagenet_sees_grey(weights):
    reference = torchvision.models.resnet18().eval()
    reference.load_state_dict(load_file(weights))
    grey = PATCHES.abs()[:, None]
    colour = torchvision.transforms.Normalize((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))(grey.repeat(1, 3, 1, 1))
    expected = reference.maxpool(reference.bn1(reference.conv1(colour)).relu())
    stem = Encoder.pretrained(weights=weights).trunk(torch.cat([grey, 0 * grey], 1))[0]
    torch.testing.assert_close(stem[..., 2:-2, 2:-2], expected[..., 2:-2, 2:-2], atol=1e-4, rtol=0)


@pytest.mark.parametrize("backbone", ["resnet50", "resnet101"])
def test_deeper_backbones(backbone):
    assert Encoder(Architecture(backbone)).embed(PATCHES[:1]).shape == (1, 128)


def test_the_file_describes_itself_and_names_no_patient(run, root, encoder):
    _, description = FORMAT.load(run / "encoder.safetensors", header_only=True)
    assert description["anatomy"] == "brain"
    assert description["recipe"]["method"] == "few-max"
    assert description["preprocessing"]["patch_size"] == 90
    data = json.loads((run / "run.json").read_text())["data"]
    for private in (*data["subjects"], *data["checksums"], root.name, "scan0"):
        assert private not in json.dumps(description)


def test_round_trip_and_the_demo_warning(tmp_path, caplog):
    encoder = Encoder(Architecture(head="mlp"), seed=3)
    encoder.provenance = Provenance("knee", demo=True)
    encoder.save(tmp_path / "e.safetensors")
    with caplog.at_level(logging.WARNING):
        assert torch.equal(Encoder.load(tmp_path / "e.safetensors").embed(PATCHES), encoder.embed(PATCHES))
    assert "demo" in caplog.text


def test_bad_files_are_named(tmp_path, encoder, weights):
    tensors = encoder.state_dict()
    Format("encoder", 99).save(tmp_path / "newer", tensors, encoder.describe())
    FORMAT.save(tmp_path / "partial", dict(list(tensors.items())[1:]), encoder.describe())
    torch.save({}, tmp_path / "pickle")
    expected = {"newer": "upgrade", "partial": "does not fit", "pickle": "never loaded", "absent": "not a file"}
    for name, message in expected.items():
        with pytest.raises(ValueError, match=f"{name}.*{message}"):
            Encoder.load(tmp_path / name)
    with pytest.raises(ValueError, match="not written by mrifeat"):
        Encoder.load(weights)
    save_file({"conv1.weight": torch.zeros(64, 3, 7, 7)}, tmp_path / "half")
    with pytest.raises(ValueError, match="half does not fit"):
        Encoder.pretrained(weights=tmp_path / "half")


def test_a_failed_write_keeps_the_old_file(tmp_path):
    def fail():
        with atomic(tmp_path / "a") as partial:
            partial.write_text("half")
            raise KeyboardInterrupt

    (tmp_path / "a").write_text("whole")
    with pytest.raises(KeyboardInterrupt):
        fail()
    assert [path.read_text() for path in tmp_path.iterdir()] == ["whole"]


def test_the_stored_preprocessing_is_what_is_applied(encoder, tmp_path):
    def stored_with(**changes):
        description = encoder.describe()
        description["preprocessing"] |= changes
        FORMAT.save(tmp_path / "e", encoder.state_dict(), description)
        return Encoder.load(tmp_path / "e")

    rotated = 1j * PATCHES / PATCHES.abs().amax((1, 2), keepdim=True)
    torch.testing.assert_close(torch.complex(*stored_with(turn="none").prepare(rotated).unbind(1)), rotated)
    narrow = stored_with(phase_sigma=1.0)
    assert narrow.prepare(PATCHES)[:, 1].norm() < 0.5 * encoder.prepare(PATCHES)[:, 1].norm()
    assert narrow.fingerprint() != encoder.fingerprint()
    for unknown in ({"scale": "median"}, {"patch_size": 64}, {"denoise": True}):
        with pytest.raises(ValueError, match=r"preprocessing.*upgrade"):
            stored_with(**unknown)


@pytest.mark.parametrize("shape", [(48, 48), (37, 50), (50, 35)])
@pytest.mark.parametrize("channels", [1, 2])
def test_the_dense_features_are_the_trunks_own(encoder, shape, channels):
    both = to_channels(images(1, shape)) * (torch.arange(2) < channels)[:, None, None]
    with torch.no_grad():
        padded = torch.nn.functional.pad(both, (4, 4 + -shape[1] % 4, 4, 4 + -shape[0] % 4))
        stem = encoder.trunk.bn1(encoder.trunk.conv1(padded)).relu()[:, :, 1:-1, 1:-1]
        expected = encoder.trunk.layer1[0](torch.nn.MaxPool2d(4, 2)(stem)).permute(0, 2, 3, 1)
    torch.testing.assert_close(DenseFeatures.of_trunk(encoder.trunk)(both[:, :channels]), expected, atol=1e-4, rtol=0)

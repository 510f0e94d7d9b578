import json
import shutil

import h5py
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import mrifeat
from mrifeat import Encoder, MemoryBank, Selection, index, read_scan, retrieve

from factories import head, kspace_of, phantom, relative_error, write_h5

FEW = Selection(each_file=True, patches_per_slice=2)


@pytest.fixture(scope="module")
def bank(tmp_path_factory, encoder, root):
    """A bank whose scans are gone."""
    folder = tmp_path_factory.mktemp("bank")
    index(encoder, shutil.copytree(root, folder / "scans"), folder / "a.bank", selection=FEW)
    shutil.rmtree(folder / "scans")
    return folder / "a.bank"


@given(
    st.sampled_from([1, 31, 700, 70_000]),
    st.sampled_from([1, 40, 1100]),
    st.integers(1, 40),
    st.sampled_from([0, 1000]),
)
def test_search_is_exact(count, n_queries, k, offset):
    generator = torch.Generator().manual_seed(count + k)
    features, queries = (torch.randn(n, 8, generator=generator) + offset for n in (count, n_queries))
    exclude = torch.arange(count) % 3 == 1
    k = min(k, int((~exclude).sum()))
    found = MemoryBank(features.numpy()).search(queries, k, exclude=exclude)
    distances = torch.cdist(queries[-20:].double(), features.double()).masked_fill(exclude, torch.inf)
    expected = distances.topk(k, largest=False).values
    torch.testing.assert_close(found.distances[-20:].double(), expected, rtol=1e-5, atol=1e-5)
    torch.testing.assert_close(distances.gather(1, found.indices[-20:]), expected, rtol=1e-5, atol=1e-5)


def test_features_alone_round_trip_and_bad_queries(tmp_path):
    features = torch.randn(9, 4, generator=torch.Generator().manual_seed(0))
    MemoryBank(features).save(tmp_path / "a")
    bank = MemoryBank.load(tmp_path / "a")
    distances, indices = bank.search(features, 1)
    assert indices[:, 0].tolist() == list(range(9))
    assert not distances.any()
    for queries, k, message in ((features, 10, "k = 10"), (features[:, :3], 1, r"\(N, 4\)"), (features / 0, 1, "NaN")):
        with pytest.raises(ValueError, match=message):
            bank.search(queries, k)
    with pytest.raises(ValueError, match="no encoder"):
        bank.search(torch.ones(1, 90, 90))


def test_a_bank_is_enough_by_itself(bank, root, encoder, tmp_path):
    MemoryBank.load(bank).save(tmp_path / "copy")
    loaded = MemoryBank.load(tmp_path / "copy")
    assert loaded.file.encoder().fingerprint() == encoder.fingerprint()
    number, top, left = loaded.file.positions[11].tolist()
    origin = loaded.file.origins[number]
    (image,) = read_scan(next(root.rglob(origin.file.rsplit("/")[-1])), origin.slice).images
    assert relative_error(loaded.file.image(number), image / image.abs().max()) < 0.01
    assert loaded.search(image[None, top : top + 90, left : left + 90], 1).indices == 11


def test_adding_skips_what_is_there_and_a_failure_keeps_the_bank(bank, root, encoder, tmp_path):
    out = shutil.copy(bank, tmp_path / "a.bank")
    write_h5(tmp_path / "new" / "b.h5", kspace=kspace_of(phantom(seed=9)))
    shutil.copy(root / "multicoil_val" / "scan3.h5", tmp_path / "new" / "renamed.h5")
    with pytest.raises(ValueError, match="--add"):
        index(encoder, tmp_path / "new", out)
    with pytest.raises(ValueError, match="another encoder"):
        index(Encoder(encoder.architecture), tmp_path / "new", out, add=True)
    with pytest.raises(ZeroDivisionError):
        index(encoder, tmp_path / "new", out, add=True, progress=lambda count: count / 0)
    assert out.read_bytes() == bank.read_bytes()
    assert index(encoder, tmp_path / "new", out, add=True, selection=FEW) == (6, 3, 3, 48)
    assert MemoryBank.load(out).file.positions[-1, 0] == 23


def test_the_querys_subject_is_left_out_even_if_unnamed_and_moved(encoder, tmp_path):
    for seed, name in enumerate("ab"):
        write_h5(tmp_path / f"{name}.h5", kspace=kspace_of(phantom(seed=seed)))
    index(encoder, tmp_path, tmp_path / "bank", selection=FEW)
    query = shutil.move(tmp_path / "a.h5", tmp_path / "moved.h5")
    for options in ({}, {"slice": 0, "at": (50, 50)}):
        results = retrieve(tmp_path / "bank", query, k=6, **options)
        assert {n.origin.file[-4:] for result in results for n in result.neighbours} == {"b.h5"}
    assert retrieve(tmp_path / "bank", query, at=(50, 50), own_subject=True)[0].neighbours[0].origin.file[-4:] == "a.h5"


@pytest.mark.parametrize(("suffix", "start"), [("png", b"\x89PNG"), ("pdf", b"%PDF"), ("svg", b"<?xml")])
def test_the_command_draws_a_row_for_each_bank(cli, bank, root, tmp_path, suffix, start):
    (tmp_path / "b.bank").symlink_to(bank)
    query = ["--query", root / "multicoil_val/scan3.h5", "--slice", 1, "--at", 0, 50]
    results = json.loads(
        cli("retrieve", bank, "b.bank", *query, "-k", 3, "--phase", "--figure", f"f.{suffix}", "--json").out
    )["results"]
    assert [result["query"]["position"] for result in results] == [[45, 50]] * 2
    assert np.all(np.diff([neighbour["distance"] for neighbour in results[0]["neighbours"]]) >= 0)
    assert (tmp_path / f"f.{suffix}").read_bytes().startswith(start)


def test_bad_queries(bank, root, encoder):
    query = root / "multicoil_val/scan3.h5"
    for options, message in (
        ({"at": (104, 3)}, "outside"),
        ({"slice": 3}, "slices 0 to 2"),
        ({"k": 37}, "36 patches"),
        ({"encoder": Encoder(encoder.architecture)}, "another encoder"),
    ):
        with pytest.raises(ValueError, match=message):
            retrieve(bank, query, **options)


def test_index_command(cli, run, root):
    arguments = "index", run, "--data", root, "--split", "train", "--out", "a.bank", "--patches-per-slice", 1
    assert json.loads(cli(*arguments, "--json").out)["total_patches"] == 9
    assert "leaving out 9 repeated slices" in cli(*arguments, "--add").out
    assert cli("retrieve", "a.bank", "--query", root / "multicoil_val").out.count("| rank") == 4


@given(st.integers(0, 99), st.sampled_from([(1000, 1), (1, 1e-3), (1, 1e-5), (1, 0)]), st.sampled_from([1, 50]))
def test_search_is_exact_among_tight_clusters(seed, scales, n_queries):
    generator = torch.Generator().manual_seed(seed)
    centres, spread = (torch.randn(count, 32, generator=generator) for count in (4, 9000))
    features = scales[0] * centres.repeat(2250, 1) + scales[1] * spread
    exclude = torch.arange(9000) % 7 == 0
    found = MemoryBank(features).search(features[:n_queries], 5, exclude=exclude)
    distances = (features[:n_queries, None].double() - features).norm(dim=2).masked_fill(exclude, torch.inf)
    for measured in (found.distances.double(), distances.gather(1, found.indices)):
        torch.testing.assert_close(measured, distances.topk(5, largest=False).values, rtol=1e-5, atol=0)


def test_the_callers_buffer_may_be_used_again():
    buffer = np.eye(4, dtype=np.float32)
    bank = MemoryBank(buffer)
    buffer[:] = 0
    assert bank.search(np.eye(4), 1).indices[:, 0].tolist() == [0, 1, 2, 3]


def test_random_queries_lie_well_inside_the_body(bank, tmp_path):
    np.save(tmp_path / "query.npy", head(3, 288).abs())
    centres = [result.query.record()["position"] for result in retrieve(bank, tmp_path / "query.npy", count=12)]
    assert len(centres) == 12
    assert np.hypot(*((np.array(centres) - 144) / [101, 86]).T).max() < 0.65


def test_features_far_from_the_origin_need_no_second_search(monkeypatch):
    features, queries = torch.randn(3050, 128, generator=torch.Generator().manual_seed(0)).add(30).split(3000)
    monkeypatch.delattr("mrifeat.bank.search._by_differences")
    expected = torch.cdist(queries.double(), features.double()).topk(5, largest=False).indices
    assert torch.equal(MemoryBank(features).search(queries).indices, expected)


@given(st.integers(0, 99), st.floats(0, 0.5))
def test_every_way_to_exclude_agrees_with_brute_force(seed, share):
    rng = np.random.default_rng(seed)
    features, masks = torch.from_numpy(rng.standard_normal((60, 8))).float(), rng.random((60, 60)) < share
    bank, eye = MemoryBank(features), np.eye(60, dtype=bool)
    ways = [(masks, masks), (masks[0], masks[0]), (np.flatnonzero(masks[0]).tolist(), masks[0])]
    for exclude, mask in [*ways, ("self", eye), (torch.arange(60)[:, None], eye)]:
        expected = torch.cdist(features, features).masked_fill(torch.from_numpy(mask), torch.inf).topk(3, largest=False)
        assert torch.equal(bank.search(features, 3, exclude=exclude).indices, expected.indices)


@pytest.mark.parametrize("exclude", [[60], np.ones(59, bool), np.zeros((2, 1), int), [0.5], "self"])
def test_a_wrong_exclusion_says_what_is_taken(exclude):
    features = torch.randn(60, 8, generator=torch.Generator().manual_seed(0))
    with pytest.raises(ValueError, match="got exclude"):
        MemoryBank(features).search(features[1:4], exclude=exclude)


def test_the_figures_rows_take_titles_and_show_no_file_name(encoder, root, tmp_path):
    mrifeat.index(encoder, root, tmp_path / "ann.bank", selection=mrifeat.Selection(slices=1, patches_per_slice=2))
    results = mrifeat.retrieve(tmp_path / "ann.bank", root, count=1)
    figure = mrifeat.neighbours_figure(results, titles=["Few-Max"])
    texts = [text.get_text() for text in figure.findobj(lambda artist: hasattr(artist, "get_text"))]
    assert "Few-Max" in texts
    assert not any("ann" in text for text in texts)
    with pytest.raises(ValueError, match="one for each"):
        mrifeat.neighbours_figure(results, titles=["a", "b"])


def test_a_duplicate_under_another_subject_is_found_and_named(bank, root, tmp_path, caplog):
    copy = shutil.copy(root / "multicoil_train/scan1.h5", tmp_path / "copy.h5")
    with h5py.File(copy, "r+") as file:
        file.attrs["patient_id"] = "someone else"
    (result,) = retrieve(bank, copy, count=1, k=len(MemoryBank.load(bank)))
    assert any(neighbour.origin.file.endswith("scan1.h5") for neighbour in result.neighbours)
    assert "scan1.h5 has the very same slices as the query, and is filed under another subject" in caplog.text

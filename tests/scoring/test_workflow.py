import json

import h5py
import numpy as np
import pytest
from scipy import stats

from mrifeat import Estimate, score

from factories import write_h5


def write_set(folder, root, level):
    for number, path in enumerate(sorted((root / "multicoil_val").iterdir())):
        with h5py.File(path) as file:
            target = file["reconstruction_rss"][()]
        write_h5(
            folder / path.name,
            reconstruction=target + level * np.random.default_rng(number).standard_normal(target.shape),
        )
    return folder


def test_intervals_are_paired_and_over_subjects():
    first, second = Estimate.over("aabc", [1, 3, 5, 9]), Estimate.over("aabc", [1, 1, 3, 8.5])
    expected = stats.ttest_rel([2, 5, 9], [1, 3, 8.5]).confidence_interval()
    assert ((first - second).low, (first - second).high) == pytest.approx(tuple(expected))
    assert Estimate.of([1]).low is None


def test_the_command_compares_sets(cli, run, root, tmp_path):
    sets = write_set(tmp_path / "good", root, 0.01), write_set(tmp_path / "=$bad$", root, 0.05)
    result = cli("score", run, *sets, "--target", root, "--json", "--csv", "s.csv", "--figure", "s.png")
    scores = json.loads(result.out)
    assert scores["paired"]["=$bad$"]["distance"]["low"] > 0 > scores["paired"]["=$bad$"]["ssim"]["high"]
    assert len(scores["paired"]["=$bad$"]["psnr"]["values"]) == 4
    assert (tmp_path / "s.csv").read_text().count("\n'=$bad$,scan") == 4
    assert (tmp_path / "s.png").read_bytes().startswith(b"\x89PNG")


def test_a_perfect_reconstruction_is_valid_json(cli, run, root, tmp_path):
    file = write_set(tmp_path, root, 0) / "scan3.h5"
    overall = json.loads(cli("score", run, file, "--target", root, "--json").out)["sets"]["scan3.h5"]["overall"]
    assert overall == {"distance": 0, "nrmse": 0, "psnr": None, "ssim": 1, "hfen": 0}


@pytest.mark.parametrize(
    ("name", "datasets", "message"),
    [
        ("other.h5", {"reconstruction": np.ones((3, 104, 104))}, "no target of the same name"),
        ("scan3.h5", {"reconstruction": np.ones((2, 104, 104))}, r"shape \(2, 104, 104\)"),
        ("scan3.h5", {"reconstruction": np.full((3, 104, 104), np.nan)}, "NaN"),
        ("scan3.h5", {"image": np.ones((3, 104, 104))}, "no 'reconstruction'"),
    ],
)
def test_bad_predictions_are_named(encoder, root, tmp_path, name, datasets, message):
    with pytest.raises(ValueError, match=f"{name}.*{message}"):
        score(encoder, write_h5(tmp_path / name, **datasets).parent, root)


def test_sets_must_hold_the_same_volumes(encoder, root, tmp_path):
    sets = write_set(tmp_path / "a", root, 0), write_set(tmp_path / "b", root, 0)
    (sets[1] / "scan4.h5").unlink()
    with pytest.raises(ValueError, match=r"b lacks scan4\.h5"):
        score(encoder, sets, root)

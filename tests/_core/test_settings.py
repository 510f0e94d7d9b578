import pytest

from mrifeat import Recipe, load_recipe, load_settings
from recon.settings import Settings


def test_shipped_configs():
    paper, large = load_recipe("paper"), load_recipe("large")
    assert (paper.blends, paper.batch_size, paper.epochs, paper.temperature) == (6, 64, 100, 0.07)
    assert paper.learning_rate == 0.125 * 64 / 256
    assert large.subjects * large.slices * large.patches_per_slice == 20_000
    assert load_recipe(large, subjects=10) == paper
    assert load_recipe("default") == Recipe()
    assert load_settings(Settings, "recon-gpu", {}).rows == 0


def test_a_file_from_windows_and_flags_over_it(tmp_path):
    (tmp_path / "a.toml").write_bytes(b'\xef\xbb\xbfbase = "paper"\r\nsteps = 7\r\nalpha = 2\r\n')
    assert load_recipe(tmp_path / "a.toml") == load_recipe("paper", steps=7, alpha=2.0)
    assert load_recipe(tmp_path / "a.toml", epochs=3).steps is None


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("epoks = 3", "did you mean 'epochs'"),
        ("[trainig]\nepochs = 3", r"unknown table \[trainig\]"),
        ("epochs = 2.7", "whole number"),
        ("epochs = true", "whole number"),
        ("temperature = nan", "a number"),
        ("temperature = 0", "above 0"),
        ("batch_size = 1", "at least 2"),
        ("method = 'fewmax'", "one of"),
        ("base = 'papr'", "paper"),
        ("epochs = ", "line 1|end of document"),
    ],
)
def test_mistakes_are_named(tmp_path, text, message):
    (tmp_path / "a.toml").write_text(text)
    with pytest.raises(ValueError, match=rf"a\.toml.*({message})"):
        load_recipe(tmp_path / "a.toml")

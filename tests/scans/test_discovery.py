import pickle

import pytest

from mrifeat import ReadOptions, find_scans

from factories import phantom, write_scan


def write(path, **options):
    return write_scan(path, phantom(1, (32, 32)), coils=1, **options)


def names(found):
    return [file.path.name for file in found.files]


def test_a_root_gives_each_split_its_own_folders(root):
    assert names(find_scans(root, split="train")) == ["scan0.h5", "scan1.h5", "scan2.h5"]
    assert names(find_scans(root, split="val")) == ["scan3.h5", "scan4.h5", "scan5.h5", "scan6.h5"]
    assert len(find_scans(root / "multicoil_val", split="train").files) == 4
    assert len(find_scans(root / "multicoil_val" / "scan3.h5", split="train").files) == 1


def test_a_root_without_the_split_is_an_error(tmp_path):
    write(tmp_path / "multicoil_val" / "a.h5")
    with pytest.raises(ValueError, match="no train folder"):
        find_scans(tmp_path, split="train")


def test_odd_paths_links_and_stray_files(tmp_path, monkeypatch):
    folder = tmp_path / "mes données"
    for name in ("a.H5", "b.hdf5", "._a.h5"):
        write(folder / name)
    for name in (".DS_Store", "notes.txt"):
        (folder / name).write_text("x")
    (folder / "loop").symlink_to(folder)
    (folder / "same.h5").symlink_to(folder / "a.H5")
    (folder / "linked").symlink_to(write(tmp_path / "elsewhere" / "c.h5").parent)
    folder.chmod(0o555)
    monkeypatch.setenv("HOME", str(tmp_path))
    found = find_scans("~/mes données")
    folder.chmod(0o755)
    assert names(found) == ["a.H5", "b.hdf5", "c.h5"]
    assert not found.skipped


def test_subjects_go_by_patient_and_files_by_path(tmp_path):
    for name, subject in (("x/a.h5", "one"), ("x/b.h5", "one"), ("y/a.h5", "two")):
        write(tmp_path / name, subject=subject)
    assert {subject: len(files) for subject, files in find_scans(tmp_path).by_subject().items()} == {"one": 2, "two": 1}


def test_the_other_anatomy_is_left_out(tmp_path):
    write(tmp_path / "file1000000.h5", acquisition="CORPDFS_FBK")
    write(tmp_path / "file_brain_AXT2_200_2000001.h5", acquisition="AXT2")
    write(tmp_path / "silent.h5")
    assert names(find_scans(tmp_path, anatomy="knee")) == ["file1000000.h5", "silent.h5"]
    found = find_scans(tmp_path, anatomy="brain")
    assert names(found) == ["file_brain_AXT2_200_2000001.h5", "silent.h5"]
    assert len(found.other_anatomy) == 1


def test_a_csv_names_the_subjects(root, tmp_path):
    (tmp_path / "s.csv").write_text("file,subject\nscan0.h5,ann\nscan1,Ann\nscan5.h5,bo\n")
    found = find_scans(root, split="train", options=ReadOptions(subjects=tmp_path / "s.csv"))
    assert [file.subject for file in found.files] == ["ann", "ann", "patient-2"]
    sent = pickle.loads(pickle.dumps(found.files[0]))
    assert (sent.subject, sent.read(0).images.shape) == ("ann", (1, 104, 104))


def test_bids_sessions_are_not_splits(tmp_path):
    write(tmp_path / "sub-01/ses-test/a.h5")
    assert names(find_scans(tmp_path, split="train")) == ["a.h5"]


def test_a_val_folder_beside_a_train_folder_is_never_trained_on(root, caplog):
    for paths in (sorted(root.iterdir()), sorted(root.glob("*/*"))):
        found = find_scans(paths, split="train")
        assert (names(found), len(found.other_split)) == (["scan0.h5", "scan1.h5", "scan2.h5"], 4)
    with caplog.at_level("INFO"):
        found.log()
    assert "multicoil_val" in caplog.text


def test_a_stray_folder_hides_no_scan(tmp_path):
    for name in ("a.h5", "site/b.h5", "old_training_run/c.h5"):
        write(tmp_path / name)
    assert sorted(names(find_scans(tmp_path, split="train"))) == ["a.h5", "b.h5", "c.h5"]
    found = find_scans(tmp_path, split="val")
    assert (names(found), [path.name for path in found.other_split]) == (["a.h5", "b.h5"], ["c.h5"])

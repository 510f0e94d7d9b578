"""What Siemens' and GE's converters, and Gadgetron, really write."""

import ismrmrd
import numpy as np
import pytest
import torch

from mrifeat import find_scans, open_scan, read_scan
from recon.applying import problems_of
from recon.settings import Settings

from factories import fft, phantom, relative_error

SIZE = 32
VOLUME = phantom(4, (SIZE, SIZE))
KSPACE = fft(VOLUME)


def space(name, matrix, field):
    sizes, fields = (
        "".join(f"<{a}>{n}</{a}>" for a, n in zip("xyz", triple, strict=True)) for triple in (matrix, field)
    )
    return f"<{name}Space><matrixSize>{sizes}</matrixSize><fieldOfView_mm>{fields}</fieldOfView_mm></{name}Space>"


def limits(axis, maximum, centre):
    name = f"kspace_encoding_step_{axis}"
    return f"<{name}><minimum>0</minimum><maximum>{maximum}</maximum><center>{centre}</center></{name}>"


def xml(encoded=(SIZE, SIZE, 1), recon=None, fields=((200, 200, 5),) * 2, encoding="", other="", kind="cartesian"):
    spaces = space("encoded", encoded, fields[0]) + space("recon", recon or encoded, fields[1])
    body = f"{other}<encoding>{spaces}<trajectory>{kind}</trajectory>{encoding}</encoding>"
    return f'<ismrmrdHeader xmlns="http://www.ismrm.org/ISMRMRD">{body}</ismrmrdHeader>'


def readout(samples, line, *flags, depth=0, user=(), centre=None, **counters):
    acquisition = ismrmrd.Acquisition.from_array(np.array(samples[None], np.complex64, order="C"))
    acquisition.center_sample = len(samples) // 2 if centre is None else centre
    acquisition.position[2], acquisition.slice_dir[2], acquisition.idx.kspace_encode_step_1 = depth, 1, line
    acquisition.idx.user[: len(user)] = user
    for name, value in counters.items():
        setattr(acquisition.idx, name, value)
    for flag in flags:
        acquisition.set_flag(flag)
    return acquisition


def plane(kspace, *flags, **options):
    return [readout(samples, line, *flags, **options) for line, samples in enumerate(kspace.T)]


def write(path, readouts, header=None):
    with ismrmrd.Dataset(path, "dataset") as dataset:
        dataset.write_xml_header(header or xml())
        for acquisition in readouts:
            dataset.append_acquisition(acquisition)
    return path


@pytest.fixture
def images(tmp_path):
    return lambda *arguments: read_scan(write(tmp_path / "a.h5", *arguments)).images.numpy()


def test_interleaved_slices_are_ordered_by_position(images):
    readouts = [r for time, n in enumerate([1, 3, 0, 2]) for r in plane(KSPACE[n], slice=time, depth=5 * n - 7)]
    assert relative_error(images(readouts), VOLUME) < 1e-5


def test_siemens_partial_fourier_has_no_phase_ramp(tmp_path):
    skipped = 8
    readouts = plane(KSPACE[0][:, skipped:], user=[0] * 5 + [SIZE // 2 - skipped])
    header = xml(encoding=f"<encodingLimits>{limits(1, SIZE - 1, SIZE // 2)}</encodingLimits>")
    (read,) = open_scan(write(tmp_path / "a.h5", readouts, header)).kspace()
    assert relative_error(read[0], KSPACE[0] * (np.arange(SIZE) >= skipped)) < 1e-6


def test_images_that_differ_only_in_a_user_counter_are_not_averaged(images):
    assert relative_error(images(plane(KSPACE[0]) + plane(KSPACE[1], user=[0, 0, 1])), VOLUME[:2]) < 1e-5


def test_siemens_subjects_come_from_the_measurement_id(tmp_path):
    for name, measurement in {"a": "45387_1001_20_71", "b": "45387_1001_20_72", "c": "45387_1002_21_5"}.items():
        other = f"<measurementInformation><measurementID>{measurement}</measurementID></measurementInformation>"
        write(tmp_path / f"{name}.h5", plane(KSPACE[0]), xml(other=other))
    assert list(map(len, find_scans(tmp_path).by_subject().values())) == [2, 1]
    assert "each file counts as a subject" in read_scan(write(tmp_path / "d.h5", plane(KSPACE[0]))).notes[0]


def test_epi_is_refused_however_it_shows(tmp_path):
    described = "<trajectoryDescription><identifier>ConventionalEPI</identifier></trajectoryDescription>"
    mixed = [readout(line, n, *[ismrmrd.ACQ_IS_REVERSE] * (n % 2)) for n, line in enumerate(KSPACE[0].T)]
    for name, arguments in {"a.h5": (plane(KSPACE[0]), xml(encoding=described)), "b.h5": (mixed,)}.items():
        with pytest.raises(ValueError, match="is EPI"):
            read_scan(write(tmp_path / name, *arguments))


def test_a_reversed_echo_is_mirrored_with_its_centre(images):
    second = plane(KSPACE[1][::-1], ismrmrd.ACQ_IS_REVERSE, centre=SIZE // 2 - 1, contrast=1)
    assert relative_error(images(plane(KSPACE[0]) + second), VOLUME[:2]) < 1e-5


def test_ge_signs_calibration_lines_and_slab(images):
    signs = (-1) ** np.add.outer(np.arange(4), np.arange(SIZE))[:, None]
    readouts = [
        r for z, partition in enumerate(fft(KSPACE, (0,)) * signs) for r in plane(partition, kspace_encode_step_2=z)
    ]
    readouts += [readout(100 + KSPACE[0][:, 0], SIZE + extra) for extra in range(2)]
    chops = "".join(f"<userParameterLong><name>Chop{a}</name><value>0</value></userParameterLong>" for a in "YZ")
    header = xml(
        (SIZE, SIZE, 4),
        fields=((200, 200, 2), (200, 200, 1)),
        encoding=f"<encodingLimits>{limits(1, SIZE - 1, SIZE // 2)}{limits(2, 3, 2)}</encodingLimits>",
        other=f"<userParameters>{chops}</userParameters>",
    )
    assert relative_error(images(readouts, header), VOLUME) < 1e-5


def test_another_matrix_at_the_same_field_of_view_is_resampled(tmp_path):
    smaller, larger = (
        open_scan(write(tmp_path / f"{side}.h5", plane(KSPACE[0]), xml(recon=(side, side, 1)))) for side in (24, 64)
    )
    assert relative_error(next(smaller.kspace())[0], KSPACE[0, 4:-4, 4:-4]) < 1e-6
    assert relative_error(2 * larger.read().images[0, ::2, ::2], VOLUME[0]) < 1e-5
    (problem,) = problems_of(larger, Settings(mask="equispaced", acceleration=2))
    assert abs(int(problem.mask.sum()) - SIZE / 2) <= 2
    assert not problem.mask[:16].any()


def test_central_lines_with_the_calibration_flag_alone_are_used(images):
    flag = ismrmrd.ACQ_IS_PARALLEL_CALIBRATION
    readouts = [readout(line, n, *[flag] * (12 <= n < 20)) for n, line in enumerate(KSPACE[0].T)]
    assert relative_error(images(readouts), VOLUME[:1]) < 1e-5


def test_a_latin_1_header_in_other_letter_case(tmp_path):
    header = xml(other="<subjectInformation><patientID>Müller</patientID></subjectInformation>", kind="Cartesian")
    document = ('<?xml version="1.0" encoding="ISO-8859-1"?>' + header).encode("latin-1")
    assert read_scan(write(tmp_path / "a.h5", plane(KSPACE[0]), document)).subject == "Müller"


def test_a_file_of_images(tmp_path):
    with ismrmrd.Dataset(tmp_path / "a.h5") as dataset:
        for index in (2, 0, 3, 1):
            image = ismrmrd.Image.from_array(VOLUME[index], transpose=False)
            image.position[2], image.slice_dir[2] = index, 1
            dataset.append_image("image_0", image)
    assert torch.equal(read_scan(tmp_path / "a.h5").images, torch.from_numpy(VOLUME))

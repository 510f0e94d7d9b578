import subprocess
import sys

import ismrmrd
import numpy as np
import pytest

from mrifeat import open_scan, read_scan

from factories import fft, kspace_of, noise, phantom, relative_error

ROWS, COLUMNS = 32, 28
VOLUME = phantom(2, (ROWS, COLUMNS))


def write(path, readouts, *, z=1, centre=COLUMNS // 2, trajectory="cartesian", columns=COLUMNS):
    def space(name, rows):
        size = f"<x>{rows}</x><y>{columns}</y><z>{z}</z>"
        return f"<{name}Space><matrixSize>{size}</matrixSize><fieldOfView_mm>{size}</fieldOfView_mm></{name}Space>"

    limits = (
        f"<encodingLimits><kspace_encoding_step_1><center>{centre}</center></kspace_encoding_step_1></encodingLimits>"
    )
    encoding = f"{space('encoded', 2 * ROWS)}{space('recon', ROWS)}{limits}<trajectory>{trajectory}</trajectory>"
    with ismrmrd.Dataset(path, "dataset") as dataset:
        dataset.write_xml_header(
            '<ismrmrdHeader xmlns="http://www.ismrm.org/ISMRMRD"><subjectInformation><patientID>p7</patientID>'
            f"</subjectInformation><encoding>{encoding}</encoding></ismrmrdHeader>"
        )
        for data, flags, counters in readouts:
            acquisition = ismrmrd.Acquisition.from_array(data.astype(np.complex64), center_sample=data.shape[1] - ROWS)
            for flag in flags:
                acquisition.set_flag(flag)
            for name, value in counters.items():
                setattr(acquisition.idx, name, value)
            dataset.append_acquisition(acquisition)
    return path


def lines(kspace, axis="slice", flags=(), **counters):
    return [
        (kspace[index, :, :, column], flags, {axis: index, "kspace_encode_step_1": column, **counters})
        for column in range(kspace.shape[-1])
        for index in range(len(kspace))
    ]


def test_interleaved_slices_with_oversampling_and_readouts_to_skip(tmp_path):
    kspace = kspace_of(VOLUME, oversample=True)
    junk = (ismrmrd.ACQ_IS_PARALLEL_CALIBRATION, ismrmrd.ACQ_IS_NAVIGATION_DATA, ismrmrd.ACQ_IS_PHASECORR_DATA)
    extra = [readout for flag in junk for readout in lines(100 + kspace, flags=[flag])[26:30]]
    both = (ismrmrd.ACQ_IS_PARALLEL_CALIBRATION, ismrmrd.ACQ_IS_PARALLEL_CALIBRATION_AND_IMAGING)
    scan = read_scan(write(tmp_path / "a.h5", extra + lines(kspace, flags=both)))
    assert scan.subject == "p7"
    assert relative_error(scan.images.abs(), np.abs(VOLUME)) < 0.01


def test_averages_are_averaged_and_contrasts_kept_apart(tmp_path):
    kspace = kspace_of(VOLUME, 1, oversample=True)
    readouts = lines(kspace + 1, average=0) + lines(kspace - 1, average=1) + lines(0.5 * kspace, contrast=1)
    expected = np.stack([VOLUME[0], 0.5 * VOLUME[0], VOLUME[1], 0.5 * VOLUME[1]])
    assert relative_error(read_scan(write(tmp_path / "a.h5", readouts)).images, expected) < 1e-5


def test_partial_fourier_and_an_asymmetric_echo_are_placed_by_their_centres(tmp_path):
    kspace = kspace_of(VOLUME, 1, oversample=True)
    (read,) = open_scan(write(tmp_path / "a.h5", lines(kspace[:, :, 10:, 6:]), centre=COLUMNS // 2 - 6)).kspace(1)
    kspace[:, :, :10] = kspace[..., :6] = 0
    assert np.array_equal(read, kspace[1])


def test_noise_is_whitened(tmp_path):
    rng, mixing = np.random.default_rng(0), np.array([[1, 0], [4, 1j]])
    samples = np.einsum("ab,sbrc->sarc", mixing, noise(rng, (1, 2, 2 * ROWS, COLUMNS)))
    scan = [(mixing @ noise(rng, (2, 4000)), [ismrmrd.ACQ_IS_NOISE_MEASUREMENT], {})]
    (kspace,) = open_scan(write(tmp_path / "a.h5", scan + lines(samples))).kspace(0)
    np.testing.assert_allclose(np.cov(kspace.flatten(1)) / samples.var(), np.eye(2), atol=0.1)


def test_3d(tmp_path):
    volume = phantom(5, (ROWS, COLUMNS))
    readouts = lines(fft(kspace_of(volume, 1, oversample=True), (0,)), "kspace_encode_step_2")
    assert relative_error(read_scan(write(tmp_path / "a.h5", readouts, z=5), [3, 1]).images, volume[[3, 1]]) < 1e-5


@pytest.mark.parametrize(
    ("every", "options", "message"),
    [(2, {}, "undersampled"), (1, {"trajectory": "radial"}, "not Cartesian"), (1, {"columns": 60000}, "claims")],
)
def test_refusals(tmp_path, every, options, message):
    with pytest.raises(ValueError, match=message):
        read_scan(write(tmp_path / "a.h5", lines(kspace_of(VOLUME[:1], oversample=True))[::every], **options))


def test_loading_the_reader_leaves_the_users_warning_filters():
    code = "import mrifeat.scans.formats.ismrmrd, warnings; warnings.warn('hidden by default', ResourceWarning)"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, check=True).stderr == b""

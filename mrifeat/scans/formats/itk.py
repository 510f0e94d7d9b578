"""NRRD and MetaImage, by way of SimpleITK. Axes are in the order of its arrays: slices, rows, columns."""

from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path

import numpy as np

from mrifeat._core.errors import InputError, require
from mrifeat.scans import anatomy
from mrifeat.scans.formats.arrays import Indexer, Stored
from mrifeat.scans.formats.voxels import voxel_source
from mrifeat.scans.geometry import LPS_TO_RAS, stated
from mrifeat.scans.options import ReadOptions
from mrifeat.scans.source import Source, check_size


@contextmanager
def _explained() -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:  # the library's one kind of error
        raise InputError(f"cannot be read ({str(error).strip().splitlines()[-1]}): copy it again") from error


def open_source(path: Path, options: ReadOptions) -> Source:
    """Describe an image. A fourth axis, or several values in a voxel, become further slices."""
    require(find_spec("SimpleITK"), 'needs SimpleITK: in the checkout, pip install ".[itk]" (mrifeat[itk])')
    import SimpleITK

    reader = SimpleITK.ImageFileReader()
    reader.SetFileName(str(path))
    with _explained():
        reader.ReadImageInformation()
    size, n_values = reader.GetSize(), reader.GetNumberOfComponents()
    is_complex = "complex" in SimpleITK.GetPixelIDValueAsString(reader.GetPixelID())
    n_frames = int(np.prod(size[3:])) * (1 if is_complex else n_values)
    check_size(shape := (*(*size, 1)[2::-1], n_frames))

    def open_array() -> Indexer:
        with _explained():
            image = reader.Execute()
        array = SimpleITK.GetArrayViewFromImage(image)
        array = (np.moveaxis(array, 0, 3) if len(size) > 3 else array).reshape(shape)
        # The view does not keep the image alive, so this function must.
        return lambda index, image=image: array[index].copy("K")  # type: ignore[misc]

    n_axes, affine = min(len(size), 3), np.eye(4)
    directions = np.reshape(reader.GetDirection(), (len(size), -1)) * reader.GetSpacing()
    affine[:n_axes, :n_axes], affine[:n_axes, 3] = directions[:n_axes, :n_axes], reader.GetOrigin()[:n_axes]
    is_labels = any(key.startswith("Segment") for key in reader.GetMetaDataKeys())  # 3D Slicer's
    return voxel_source(
        Stored(shape, is_complex, open_array),
        (*reader.GetSpacing(), 1)[2::-1],
        None if stated(affine) is None else (LPS_TO_RAS @ affine)[:, [2, 1, 0, 3]],
        0,
        options,
        not_anatomy=anatomy.LABEL_MAP if is_labels else anatomy.by_name(path.stem),
    )

"""The ISMRMRD XML header, which fastMRI files carry too.

fastMRI's headers do not follow the schema closely enough for a validating parser.
"""

from xml.etree import ElementTree

import numpy as np
from numpy.typing import ArrayLike

from mrifeat._core.errors import InputError, require
from mrifeat.scans.source import Array

IS_EPI = "is EPI, which needs its own phase correction: reconstruct it and pass the complex images"


def depths(heads: Array) -> Array:
    """How far each readout or image lies along the first one's slice direction, to a hundredth of a millimetre."""
    return np.asarray((heads["position"].astype(np.float64) @ heads["slice_dir"][0]).round(2))


class Header:
    """Look-ups by path that ignore namespaces. An absent header answers None to everything."""

    def __init__(self, xml: ArrayLike | None) -> None:
        # As bytes, so that the header's own declaration decides its encoding.
        document = "" if xml is None else np.asarray(xml).item().strip()
        self._root = ElementTree.fromstring(document or "<empty/>")

    def text(self, path: str) -> str | None:
        """The text of the first element at a path such as `encoding/trajectory`."""
        return (self._root.findtext("/".join(f"{{*}}{name}" for name in path.split("/"))) or "").strip() or None

    def number(self, path: str) -> float | None:
        """The same, as a number."""
        text = self.text(path)
        return None if text is None else float(text)

    def matrix(self, space: str) -> tuple[int, int, int] | None:
        """The matrix size of `encodedSpace` or `reconSpace`: readout, phase, partition."""
        x, y, z = (self.number(f"encoding/{space}/matrixSize/{axis}") for axis in "xyz")
        return (int(x), int(y), int(z or 1)) if x and y else None

    def pixel_size(self) -> tuple[float, float] | None:
        """Millimetres along the readout and the phase encoding."""
        matrix = self.matrix("reconSpace")
        x, y = (self.number(f"encoding/reconSpace/fieldOfView_mm/{axis}") for axis in "xy")
        return (x / matrix[0], y / matrix[1]) if matrix and x and y else None

    def parameter(self, name: str) -> float | None:
        """A numeric user parameter."""
        for entry in self._root.iterfind("{*}userParameters/*"):
            if entry.findtext("{*}name", "").strip() == name:
                return float(entry.findtext("{*}value", "nan"))
        return None

    def vendor(self) -> str:
        """The first word of the scanner's maker, in lower case, or nothing."""
        return (self.text("acquisitionSystemInformation/systemVendor") or "").lower().partition(" ")[0]

    def subject(self) -> str | None:
        """The patient id. Siemens' converter leaves it out, but starts its measurement id with scanner and patient."""
        parts = (self.text("measurementInformation/measurementID") or "").split("_")
        by_siemens = "_".join(parts[:2]) if len(parts) == 4 and parts[1] and self.vendor() in ("", "siemens") else None
        return self.text("subjectInformation/patientID") or by_siemens

    def require_cartesian(self) -> None:
        """Refuse any other trajectory. Siemens' converter calls EPI Cartesian."""
        trajectory = (self.text("encoding/trajectory") or "cartesian").lower()
        if trajectory == "epi" or "EPI" in (self.text("encoding/trajectoryDescription/identifier") or ""):
            raise InputError(IS_EPI)
        require(
            trajectory == "cartesian", f"is {trajectory}, not Cartesian: reconstruct it and pass the complex images"
        )

"""The ISMRMRD XML header, which fastMRI files carry too.

fastMRI's headers do not follow the schema closely enough for a validating parser.
"""

from xml.etree import ElementTree

from mrifeat._core.errors import require


class Header:
    """Look-ups by path that ignore namespaces. An absent header answers None to everything."""

    def __init__(self, xml: str | None) -> None:
        self._root = ElementTree.fromstring(xml or "<empty/>")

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

    def require_cartesian(self) -> None:
        """Refuse any other trajectory."""
        trajectory = self.text("encoding/trajectory") or "cartesian"
        require(
            trajectory == "cartesian", f"is {trajectory}, not Cartesian: reconstruct it and pass the complex images"
        )

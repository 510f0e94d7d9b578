"""Whom an encoder was adapted on. That identifies patients, so it is kept beside the encoder's file and never in it."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple, Self

from mrifeat._core.outputs import RECORD_NAME, stored_kind
from mrifeat._core.runs import RECORD, RunFolder


class Seen(NamedTuple):
    """The marks and the files of the subjects that an encoder and its anchors saw, as far as that is known."""

    marks: frozenset[str] = frozenset()
    files: frozenset[str] = frozenset()
    is_complete: bool = True

    @classmethod
    def of(cls, data: Mapping[str, Any]) -> Self:
        """From the summary of the data in a run's record."""
        marks = (mark for key in ("subjects", "checksums", "marks", "seen_by_anchor") for mark in data.get(key, ()))
        files = [*data.get("files", ()), *data.get("files_of_anchor", ())]
        return cls(frozenset(marks), frozenset(files), data.get("anchor_is_known", True))

    def as_anchor(self) -> dict[str, Any]:
        """Its part in the summary of a run that starts from this encoder."""
        marks, files = sorted(self.marks), sorted(self.files)
        return {"seen_by_anchor": marks, "files_of_anchor": files, "anchor_is_known": self.is_complete}


def recorded(folder: Path, fingerprint: str) -> Seen | None:
    """What the record in `folder` says, if there is one and it is that of the encoder with this fingerprint."""
    if not (folder / RECORD_NAME).is_file() or stored_kind(folder / RECORD_NAME) != RECORD.kind:
        return None
    record = RunFolder(folder, "").record()
    return Seen.of(record["data"]) if record.get("encoder") == fingerprint else None

"""Whom an encoder was adapted on. That identifies patients, so it is kept beside the encoder's file and never in it."""

from pathlib import Path

from mrifeat._core.outputs import RECORD_NAME, stored_kind
from mrifeat._core.runs import RECORD, RunFolder
from mrifeat.scans.identity import Subjects


def recorded(folder: Path, fingerprint: str) -> Subjects | None:
    """What the record in `folder` says, if there is one and it is that of the encoder with this fingerprint."""
    if not (folder / RECORD_NAME).is_file() or stored_kind(folder / RECORD_NAME) != RECORD.kind:
        return None
    record = RunFolder(folder, "").record()
    return Subjects.of(record["data"]) if record.get("encoder") == fingerprint else None

"""The command that judges scans which have no reference image."""

from pathlib import Path

from mrifeat.cli.options import Device, Json, Names, Overwrite, Reading, Whole
from mrifeat.cli.terminal import counting, drawing, report


def audit(
    *,
    data: list[Path],
    reference: list[Path] | None = None,
    encoder: Path | None = None,
    slices: Whole = 32,
    csv: Path | None = None,
    figure: Path | None = None,
    names: Names = False,
    overwrite: Overwrite = False,
    device: Device = None,
    json: Json = False,
    options: Reading = None,
) -> None:
    """Find unusual scans, copies and rescans, and the distance between two sets.

    Args:
        data: The scans to judge.
        reference: Good or real scans of at least five subjects, or their bank. By default the set itself.
        encoder: Compare this encoder's features. By default the shipped ones.
        slices: How many central slices of each reference scan to search for matches.
        csv: Write a row for each scan.
        figure: Draw the most unusual scans and the closest matches, as PNG, PDF or SVG.
    """
    from mrifeat._core.outputs import reserved
    from mrifeat.auditing import results, workflow

    inputs = [data, reference, encoder, options and options.subjects]
    with (
        reserved([(csv, results.TABLE)], overwrite=overwrite, inputs=inputs),
        drawing("audit", figure, overwrite, inputs) as save,
        counting("scans") as progress,
    ):
        found = workflow.audit(
            data, reference, encoder, slices=slices, options=options, device=device, progress=progress
        )
        if csv:
            found.write_csv(csv)
        save(lambda: found.figure(names=names))
    report(found.record(), [found.summary()], json=json)

"""The commands that fit and use a few-label probe."""

from pathlib import Path

from mrifeat.cli.options import (
    Device,
    EncoderPath,
    Json,
    Reading,
    Whole,
)
from mrifeat.cli.terminal import report


def probe(
    encoder: EncoderPath,
    /,
    *,
    source: list[Path],
    target: list[Path],
    labels: Path | None = None,
    out: Path = Path("runs/probe"),
    seeds: Whole = 10,
    predict: list[Path] | None = None,
    overwrite: bool = False,
    device: Device = None,
    json: Json = False,
    options: Reading = None,
) -> None:
    """Fit a classifier for a new site from a few labels (Pro²), and measure it beside its baselines.

    Args:
        source: The many labelled scans.
        target: The few labelled scans from where the classifier must work.
        labels: A CSV of file and label. By default a file's label is its acquisition.
        out: The folder for probe.safetensors, results.json and accuracy.png.
        seeds: How many splits of the target's subjects to measure on.
        predict: New scans to label, into predictions.csv in the output folder.
        overwrite: Replace those files in the output folder.
    """
    from mrifeat.probing.workflow import probe_scans

    study, fitted = probe_scans(
        encoder,
        source,
        target,
        labels=labels,
        seeds=seeds,
        out=out,
        predict=predict,
        overwrite=overwrite,
        options=options,
        device=device,
    )
    saved = f"Saved a probe on {fitted.n_components_} direction(s), fitted on all target subjects, in {out}."
    report(study, ["", study.table(), saved], json=json)


def label(
    encoder: EncoderPath,
    probe: Path,
    /,
    *,
    data: list[Path],
    out: Path | None = None,
    overwrite: bool = False,
    device: Device = None,
    json: Json = False,
    options: Reading = None,
) -> None:
    """Label new scans with a saved probe.

    Args:
        encoder: The encoder that the probe was fitted on.
        probe: A probe.safetensors.
        data: Scans, a folder or a patch set.
        out: Write a CSV of file, label, probability and whether the scan is unfamiliar.
        overwrite: Replace that CSV.
    """
    from mrifeat._core.outputs import reserved
    from mrifeat._core.tables import Table, write_csv
    from mrifeat.probing.workflow import PREDICTIONS, Prediction, label_scans

    with reserved([(out, PREDICTIONS)], overwrite=overwrite, inputs=[data, options and options.subjects]):
        predictions = label_scans(encoder, probe, data, options=options, device=device)
        if out:
            write_csv(out, Prediction._fields, predictions)
    rows = [[p.file, p.label, f"{p.probability:.3f}", "unlike the training data" * p.unfamiliar] for p in predictions]
    table = Table("Labels", Prediction._fields, rows)
    report({"predictions": [prediction._asdict() for prediction in predictions]}, [table], json=json)

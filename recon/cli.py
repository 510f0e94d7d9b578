"""The `mrifeat-recon` command."""

from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path

from cyclopts import App

from mrifeat import require
from mrifeat.cli import PLAIN_FLAGS, Device, Json, OverwriteRun, Reading, Resume, Whole, report, run, training_progress
from recon.choices import MaskKind, Mode, Model, Precision

app = App(name="mrifeat-recon", help="Train and apply a reconstruction network.", default_parameter=PLAIN_FLAGS)


def _require_extra() -> None:
    installed = find_spec("fastmri") and find_spec("requests")
    require(installed, 'mrifeat-recon needs the recon extra (mrifeat[recon]): in the checkout, pip install ".[recon]"')


@app.command(sort_key=0)
def train(
    *,
    data: list[Path],
    out: Path,
    encoder: Path | None = None,
    perceptual: bool = False,
    weight: float | None = None,
    mode: Mode = "dense",
    init: Path | None = None,
    config: str | None = None,
    model: Model | None = None,
    mask: MaskKind | None = None,
    acceleration: Whole | None = None,
    steps: Whole | None = None,
    seed: Whole | None = None,
    precision: Precision | None = None,
    resume: Resume = False,
    overwrite: OverwriteRun = False,
    device: Device = None,
    json: Json = False,
    options: Reading = None,
) -> None:
    """Train a network on fully sampled scans, with its usual loss and, if asked, the perceptual term.

    Args:
        data: Scans or a folder. Under a root, the train folders, with the val folders for validation.
        out: The run's folder.
        encoder: Add the perceptual loss of this encoder.
        perceptual: Add the perceptual loss with no encoder.
        weight: A fixed weight for that term. By default it is balanced against the usual loss at every step.
        mode: Compare the encoder's early feature maps, or its embeddings of patches.
        init: An earlier run's folder to continue from.
        config: recon-gpu, or a TOML file of settings.
        model: By default modl.
        mask: By default random.
        acceleration: By default 4.
        steps: How many steps to train.
        seed: Decides the start, the order of the slices and the masks.
        precision: By default MoDL trains in bfloat16 where the hardware has it. float32 turns that off.
    """
    _require_extra()
    from mrifeat import process_group
    from recon import training

    with process_group(device) as chosen, training_progress() as progress:
        record = training.train(
            data,
            out,
            encoder=encoder,
            perceptual=perceptual,
            weight=weight,
            mode=mode,
            init=init,
            config=config,
            options=options,
            device=chosen,
            precision=precision,
            resume=resume,
            overwrite=overwrite,
            progress=progress,
            model=model,
            mask=mask,
            acceleration=acceleration,
            steps=steps,
            seed=seed,
        )
    report(record, [f"Saved the network in {out}."], json=json)


@app.command(sort_key=1)
def apply(
    network: str,
    /,
    *,
    data: list[Path],
    out: Path,
    mask: MaskKind | None = None,
    acceleration: Whole | None = None,
    seed: Whole = 0,
    complex: bool = False,
    training_subjects: bool = False,
    resume: bool = False,
    overwrite: bool = False,
    device: Device = None,
    json: Json = False,
    options: Reading = None,
) -> None:
    """Reconstruct scans into fastMRI's submission format. Full scans are undersampled first.

    Args:
        network: A training run's folder, or one of the references zero-filled and l1-wavelet.
        data: Scans or a folder. Under a root, the val folders.
        out: The folder for the reconstructions.
        mask: By default the one that the network was trained with.
        acceleration: By default the one that the network was trained with.
        seed: With each file's name, decides its mask.
        complex: Keep the phase. fastMRI's own tools expect magnitudes.
        training_subjects: Also reconstruct the subjects that the network was trained on.
        resume: Keep what the same command has already written.
        overwrite: Replace earlier reconstructions. Scans are never replaced.
    """
    _require_extra()
    from recon import applying

    written, skipped = applying.apply(
        network,
        data,
        out,
        mask=mask,
        acceleration=acceleration,
        seed=seed,
        complex=complex,
        options=options,
        device=device,
        overwrite=overwrite,
        resume=resume,
        training_subjects=training_subjects,
    )
    record = {"written": written, "skipped": {str(error.path): error.reason for error in skipped}}
    report(record, [f"Reconstructed {len(written)} file(s) into {out}; skipped {len(skipped)}."], json=json)


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command and return its exit status."""
    return run(app, arguments)

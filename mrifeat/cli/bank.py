"""The commands that build and search a bank."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

from cyclopts import Parameter

from mrifeat.cli.options import (
    WHOLE,
    Device,
    EncoderPath,
    Json,
    Names,
    Overwrite,
    Reading,
    Whole,
)
from mrifeat.cli.terminal import drawing, report
from mrifeat.scans.options import ReadOptions

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def index(
    encoder: EncoderPath,
    /,
    *,
    data: list[Path],
    out: Path,
    split: Literal["train", "val"] | None = None,
    slices: Whole = 10,
    patches_per_slice: Whole = 10,
    seed: Whole = 0,
    add: bool = False,
    overwrite: bool = False,
    device: Device = None,
    json: Json = False,
    options: Reading = None,
) -> None:
    """Embed patches of any number of scans into a bank.

    Args:
        data: Scans, a folder or a patch set.
        out: The bank's file. It holds patient images.
        split: Under a root, take only these folders.
        slices: Central slices of each file.
        patches_per_slice: Tissue patches of each slice.
        seed: Decides the patches.
        add: Extend the bank with the slices that it lacks.
        overwrite: Replace the file, unless it is a scan or another kind of stored file.
    """
    from rich.console import Console

    from mrifeat._core.ranks import process_group
    from mrifeat.bank import indexing
    from mrifeat.patches.selection import Selection

    selection = Selection(
        slices=slices,
        patches_per_slice=patches_per_slice,
        each_file=True,
        seed=seed,
        split=split,
        options=options or ReadOptions(),
    )
    with process_group(device) as chosen, Console(stderr=True).status("Reading") as status:
        done = indexing.index(
            encoder,
            data,
            out,
            selection=selection,
            add=add,
            overwrite=overwrite,
            device=chosen,
            progress=lambda count: status.update(f"{count:,} patches"),
        )
    repeats = f", leaving out {done.duplicate_slices} repeated slices" if done.duplicate_slices else ""
    line = (
        f"Added {done.added_patches} patches of {done.added_slices} slices{repeats}. {out} holds {done.total_patches}."
    )
    report(done._asdict(), [line], json=json)


def retrieve(
    *banks: Path,
    query: Path,
    k: Annotated[int, WHOLE, Parameter(name=["-k", "--k"])] = 5,
    slice: Whole | None = None,
    at: Annotated[tuple[int, int] | None, WHOLE] = None,
    count: Whole = 4,
    seed: Whole = 0,
    own_subject: bool = False,
    encoder: Path | None = None,
    figure: Path | None = None,
    phase: bool = False,
    names: Names = False,
    titles: list[str] | None = None,
    overwrite: Overwrite = False,
    device: str = "cpu",
    json: Json = False,
    options: Reading = None,
) -> None:
    """Find a patch's nearest neighbours in one or several banks.

    Args:
        banks: Files that index wrote. Each embeds the query with its own encoder.
        query: A scan, a folder or a patch set.
        k: How many neighbours.
        slice: The query's slice.
        at: The row and column of the query's centre. Without it, queries are random tissue patches.
        count: How many random queries.
        seed: Decides the random queries.
        own_subject: Search the query's own subject too.
        encoder: Refuse any bank that this encoder did not build.
        figure: Draw the queries and their neighbours, as PNG, PDF or SVG.
        phase: Draw the phase too.
        titles: What to call each bank's rows in the figure.
        device: cpu, cuda or cuda:N. By default the CPU, which is quicker for a few queries.
    """
    from mrifeat._core.limits import check_limits
    from mrifeat.bank import retrieval

    def draw() -> Figure:
        from mrifeat.bank.figure import neighbours_figure

        return neighbours_figure(results, phase=phase, names=names, titles=titles)

    if titles:
        from mrifeat.bank.figure import check_titles

        check_titles(titles, len(banks))
    check_limits({"panels": figure and (1 if at else count) * len(banks) * (k + 2) * (1 + phase)})
    with drawing("retrieve", figure, overwrite, banks, query, options and options.subjects) as save:
        results = retrieval.retrieve(
            banks,
            query,
            k=k,
            slice=slice,
            at=at,
            count=count,
            seed=seed,
            own_subject=own_subject,
            encoder=encoder,
            options=options,
            device=device,
        )
        save(draw)
    report({"results": [result.record() for result in results]}, [result.table() for result in results], json=json)

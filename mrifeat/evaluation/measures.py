"""Every measure of an encoder: the table that it stands in, its heading, and what it is in a line."""

from typing import NamedTuple


class Measure(NamedTuple):
    """A column. Those that are `paired` also stand in the table of differences."""

    heading: str
    meaning: str = ""
    paired: bool = False


class Group(NamedTuple):
    """A table. `reference` names the row that is measured with no encoder, if there is one."""

    title: str
    meaning: str
    reference: str | None
    measures: dict[str, Measure]


GROUPS = [
    Group(
        "Labels (higher is better)",
        "Whether the features know the labels that you gave, on other subjects than the query's.",
        "pixel correlation",
        {
            "organ_precision": Measure(
                "organ precision", "the share of the five nearest that are centred on the query's organ", True
            ),
            "precision_clean": Measure("precision", "the share of a query's five nearest that have its label", True),
            "precision_undersampled": Measure("query undersampled 4×", "the same for a zero-filled query", True),
            "precision_noisy": Measure("with 6% noise", "the same with noise of 6% of the slice's peak", True),
            "probe_accuracy": Measure("linear probe", "the accuracy of a logistic regression on other subjects", True),
        },
    ),
    Group(
        "Neighbours from other subjects (higher is better)",
        "A query's five nearest patches, with its own subject left out.",
        "pixel correlation",
        {
            "kept_undersampled": Measure("kept at 4×", "the share that stay when the query is undersampled", True),
            "kept_noisy": Measure("kept at 6% noise", "the share that stay when the query is noisy", True),
            "neighbour_ssim": Measure("SSIM", "between the query and each of them"),
            "neighbour_acquisition": Measure("same acquisition", "the share that have the query's protocol"),
        },
    ),
    Group(
        "Recall in the top 5 (higher is better)",
        "How often a changed patch finds its original among the five nearest of 500.",
        "pixel correlation",
        {
            "recall_phase": Measure("phase", "a rotation by any angle"),
            "recall_gain": Measure("gain", "from 0.5 to 2"),
            "recall_smooth_phase": Measure("smooth phase", "a random smooth field"),
            "recall_shift": Measure("shift", "by 2 pixels along both axes"),
            "recall_noise": Measure("noise", "3% of the patch's peak"),
            "recall_undersampling": Measure("undersampling", "the slice zero-filled at 4×"),
            "recall_all": Measure("all", "every change at once"),
        },
    ),
    Group(
        "Decoding error and energies (lower is better)",
        "The measures of the Few-Max paper's Table 3.",
        None,
        {
            "decoder_nrmse": Measure("decoder NRMSE", "the error of a small network from features to pixels", True),
            "ridge_nrmse": Measure("ridge NRMSE", "the same for a linear map", True),
            "e0": Measure("E0", "the mean of −log d over pairs of patches: lower is more evenly spread"),
            "e1": Measure("E1", "the mean of 1/d"),
            "e2": Measure("E2", "the mean of 1/d²"),
            "roughness": Measure("roughness", "the mean absolute second difference of the loss landscape"),
        },
    ),
]
DECODER_REFERENCES = {
    "mean_patch": "mean patch",
    "pca": "PCA-128 of the pixels",
    "decoder_on_pca": "decoder on PCA features (should be near PCA)",
    "decoder_on_shuffled": "decoder on shuffled features (should not beat the mean patch)",
}

"""What to write in place of the arguments of MONAI's `PerceptualLoss` and of `lpips.LPIPS`."""

from collections.abc import Mapping
from pathlib import Path

from mrifeat._core.errors import InputError, require

_NO_NETWORK = "leave it out, since the network ships with mrifeat, or pass an encoder from `mrifeat adapt` as encoder="
_NOT_NEEDED = "leave it out"
_INSTEAD = {
    **dict.fromkeys(("network_type", "net", "net_type", "pretrained_path", "model_path"), _NO_NETWORK),
    **dict.fromkeys(("pretrained", "pretrained_state_dict_key", "cache_dir", "pnet_rand", "pnet_tune"), _NOT_NEEDED),
    **dict.fromkeys(("version", "lpips", "use_dropout", "eval_mode", "verbose", "retPerLayer"), _NOT_NEEDED),
    "is_fake_3d": "write spatial_dims=3, which compares the slices along all three axes",
    "fake_3d_ratio": "write spatial_dims=3, and this share as slice_share=",
    "channel_wise": "write reduction='none', which gives a value for each item and channel",
    "spatial": "call .map(prediction, target) for a map",
    "normalize": "leave it out, or write data_range=(0, 1) for normalize=True and data_range=(-1, 1) for False",
}
_NETWORK_NAMES = ("alex", "vgg", "squeeze", "resnet50", "radimagenet_", "medicalnet_")


def refuse_foreign(arguments: Mapping[str, object]) -> None:
    """Raise if there are any `arguments`, saying what to write for each that another perceptual loss takes."""
    if unknown := [name for name in arguments if name not in _INSTEAD]:
        raise TypeError(f"got an unexpected keyword argument {unknown[0]!r}")
    if arguments:
        remedies = "; ".join(f"for {name}=, {_INSTEAD[name]}" for name in arguments)
        raise InputError(f"got arguments of MONAI's loss or of LPIPS: {remedies}")


def refuse_network_name(encoder: object) -> None:
    """The first argument is the number of dimensions in MONAI's loss, and a network's name in some LPIPS wrappers."""
    require(not isinstance(encoder, int), f"got {encoder} as the encoder: write spatial_dims={encoder}, and no network")
    is_name = isinstance(encoder, str) and encoder.startswith(_NETWORK_NAMES) and not Path(encoder).exists()
    require(not is_name or Path(str(encoder)).name != encoder, f"got the network {encoder!r}: {_NO_NETWORK}")

"""`PerceptualLoss`, the module that users put into their training."""

from mrifeat.loss.comparison import Comparison


class PerceptualLoss(Comparison):
    """A phase-aware feature distance from a prediction to its target *without the target's grain*.

    It is therefore not 0 for equal noisy images: a loss that was would teach a network to imitate noise. To judge
    images, use `FeatureDistance`. It sees phase only if it is given complex images. It adds nothing to `parameters()`
    or `state_dict()`, follows its inputs' device, and computes in float32 under autocast too.

    Args:
        encoder: an encoder, its file or its run's folder, for the grain that it learnt. None needs no download.
        layout: for real `(B, 2, H, W)`: `"channels"` if axis 1 is real and imaginary, `"real"` if it is two images.
        reduction: over the images. `"none"` keeps the leading axes.
        spatial_dims: 3 takes volumes, `(..., D, H, W)` or `(..., H, W, D)`, and averages over all three planes.
        slice_share: of a volume's planes in each direction, compare only this share. Each call takes other ones.
        seed: decides those planes.
        mode: `"dense"` compares early feature maps of the whole image; `"patch"` compares the encoder's 128-d
            embeddings of overlapping 90×90 patches.
        chunk_size: the most images whose activations are held at once, by default about 0.5 GB of them. Larger
            batches have the same value and gradient, but no second derivative.
        weights: for `"patch"` with no encoder, a safetensors file of ImageNet weights in place of the download.
    """

    _judging = False

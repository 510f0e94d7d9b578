"""Reconstructions beside their target: zoomed detail, error, and the loss's heat map."""

import torch
from matplotlib.figure import Figure

from mrifeat._core.canvas import box, label_row, panels, show
from mrifeat.images.filters import blur
from mrifeat.scoring.workflow import Scores, read_prediction, read_target

_ERROR_GAIN = 5


def scores_figure(scores: Scores) -> Figure:
    """The middle slice of the volume whose distance is the first set's median, with a row for each set."""
    first = next(iter(scores.sets.values()))
    chosen = sorted(range(len(first)), key=lambda index: first[index].metrics["distance"])[len(first) // 2]
    volume, _ = read_target(first[chosen].target, scores.options)
    middle = len(volume) // 2
    target, peak = volume[middle], float(volume[middle].quantile(0.999))
    images = {name: read_prediction(own[chosen].prediction, volume)[middle] for name, own in scores.sets.items()}
    heat = {name: scores.loss.map(image, target, float(volume.max())) for name, image in images.items()}
    hottest = max(float(values.quantile(0.999)) for values in heat.values()) or 1.0

    # The zoom follows the target's detail alone, so that it favours no set.
    size = min(target.shape) // 3
    detail = (target - blur(target, 1.5)).abs().clamp(max=0.03 * peak)
    windows = torch.nn.functional.avg_pool2d(detail[None], size, stride=4)[0]
    top, left = (4 * value for value in divmod(int(windows.argmax()), windows.shape[1]))

    figure, grid = panels(len(images) + 1, 4, size=2.3, left=0.22)
    for row, (name, image) in zip(grid, [("target", target), *images.items()], strict=True):
        show(row[0], image, f"{first[chosen].target.name[-30:]}, slice {middle}" if image is target else "", peak=peak)
        label_row(row[0], name)
        box(row[0], top, left, size)
        show(row[1], image[top : top + size, left : left + size], "detail", peak=peak)
        if image is not target:
            show(row[2], (image - target).abs(), f"error × {_ERROR_GAIN}", peak=peak / _ERROR_GAIN)
            show(row[3], heat[name], f"feature distance, mean {heat[name].mean():.4f}", peak=hottest, colours="magma")
    return figure

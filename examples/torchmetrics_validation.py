"""Logging validation with torchmetrics. `FeatureDistance` gives a value for each image, so uneven batches add up."""

from torchmetrics import MeanMetric

from mrifeat import FeatureDistance

from toy import ENCODER, toy_slices

target, zero_filled, _ = toy_slices()
distance, mean_distance = FeatureDistance(ENCODER), MeanMetric()

for epoch, progress in enumerate((0.0, 0.5, 0.9)):
    predictions = zero_filled + progress * (target - zero_filled)  # stands for a network that improves
    for batch in zip(predictions.split(1), target.split(1), strict=True):
        mean_distance.update(distance(*batch))
    print(
        f"epoch {epoch}: validation loss {mean_distance.compute():.4g}"
    )  # in Lightning: self.log("val", mean_distance)
    mean_distance.reset()

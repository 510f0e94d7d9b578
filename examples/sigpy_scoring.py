"""Scoring sigpy's reconstructions. NumPy arrays go straight in."""

import sigpy.mri

from mrifeat import FeatureDistance, image_metrics

from toy import ENCODER, toy_slices

images, _, mask = toy_slices()
target, maps = images[0].numpy(), sigpy.mri.birdcage_maps((4, 80, 80), dtype="complex64")
kspace = mask.numpy() * sigpy.fft(maps * target, axes=(-2, -1))

distance = FeatureDistance(ENCODER)
for iterations in (1, 30):
    image = sigpy.mri.app.SenseRecon(kspace, maps, max_iter=iterations, show_pbar=False).run()
    value = distance(image, target)
    print(f"{iterations} iteration(s): NRMSE {image_metrics(image, target)['nrmse']:.3f}, loss {value:.3g}")

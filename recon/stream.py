"""Training problems read as they are needed, so that a data set of any size fits."""

import logging
from collections import OrderedDict
from collections.abc import Sequence

import numpy as np
from torch.utils.data import Dataset

from mrifeat import InputError, ScanError, ScanFile
from recon.problem import Problem, make_problem
from recon.settings import Settings

logger = logging.getLogger("mrifeat.recon")

_CACHE_BYTES = 2**30


class Stream(Dataset[tuple[Problem, float]]):
    """Item n is a problem and its volume's peak, in the problem's scale. It depends only on the seed and on n."""

    def __init__(self, files: Sequence[ScanFile], settings: Settings) -> None:
        self.settings = settings
        self.slices = [(file, index) for file in files for index in range(file.n_slices)]
        self._cache: OrderedDict[int, Problem] = OrderedDict()
        self._peaks: dict[object, float] = {}
        self._failed: dict[int, ScanError] = {}

    def whole(self, number: int) -> tuple[Problem, float]:
        """Slice `number`, not yet undersampled, and its volume's peak."""
        file, index = self.slices[number]
        if number not in self._cache:
            (kspace,) = file.kspace(index)
            file.require_full(kspace)
            if file.path not in self._peaks:
                self._peaks[file.path] = float(file.target().max())
            if not kspace.numpy().any() or not self._peaks[file.path]:
                raise ScanError(file.path, f"has no signal in slice {index}")
            self._cache[number] = make_problem(file, kspace, self.settings.acceleration, self.settings.max_coils)
        problem = self._cache[number]
        while len(self._cache) > 1 and 2 * problem.data.nbytes * len(self._cache) > _CACHE_BYTES:
            self._cache.popitem(last=False)
        return problem, self._peaks[file.path] / problem.scale

    def __getitem__(self, item: int) -> tuple[Problem, float]:
        settings = self.settings
        epoch, position = divmod(item, len(self.slices))
        order = np.random.default_rng([settings.seed, 0, epoch]).permutation(len(self.slices))
        rng = np.random.default_rng([settings.seed, 1, item])
        for number in map(int, np.roll(order, -position)):  # a bad slice gives way to the next
            if number in self._failed:
                continue
            try:
                problem, peak = self.whole(number)
            except ScanError as error:
                if all(earlier.path != error.path for earlier in self._failed.values()):
                    logger.warning("Skipping slices: %s", error)
                self._failed[number] = error
                continue
            return problem.undersampled(settings.mask, settings.acceleration, rng).band(
                settings.rows or None, rng
            ), peak
        raise InputError(f"no usable scan: {next(iter(self._failed.values()))}")

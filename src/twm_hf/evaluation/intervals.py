"""Bootstrap confidence intervals."""

import numpy as np
from numpy.typing import ArrayLike

RESAMPLE_COUNT = 2000

_INTERVAL_PERCENTILES = (2.5, 97.5)


def compute_mean_interval(values: ArrayLike, groups: ArrayLike | None = None) -> tuple[float, float, float]:
    """Compute the mean of `values` and its 95% bootstrap interval, with a fixed seed.

    Args:
        values: One number for each item. For a paired comparison, pass the differences.
        groups: A label for each item, such as its video. Items with the same label are resampled together.

    Returns:
        The mean, the lower bound and the upper bound. With a single value or group, the bounds are NaN.
    """
    samples = np.asarray(values, np.float64)
    mean = float(samples.mean())
    group_indices = np.arange(len(samples)) if groups is None else np.unique(groups, return_inverse=True)[1]
    group_sums = np.bincount(group_indices, samples)
    group_sizes = np.bincount(group_indices)
    group_count = len(group_sums)
    if group_count < 2:
        return mean, np.nan, np.nan
    generator = np.random.default_rng(0)
    resampled_means = []
    for _ in range(RESAMPLE_COUNT):
        resample = generator.choice(group_count, group_count)
        resampled_means.append(group_sums[resample].sum() / group_sizes[resample].sum())
    lower_bound, upper_bound = np.percentile(resampled_means, _INTERVAL_PERCENTILES)
    return mean, float(lower_bound), float(upper_bound)

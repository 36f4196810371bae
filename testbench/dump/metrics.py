"""The ten measures of Ascend's comparison tool, under its names and by its definitions."""

import numpy as np

NAMES = (
    "CosineSimilarity",
    "MaxAbsoluteError",
    "AccumulatedRelativeError",
    "RelativeEuclideanDistance",
    "KullbackLeiblerDivergence",
    "StandardDeviation",
    "MeanAbsoluteError",
    "RootMeanSquareError",
    "MaxRelativeError",
    "MeanRelativeError",
)
_FOR_BOOLEANS = "CosineSimilarity", "RelativeEuclideanDistance"
_EPSILON = 2.0**-52


def _flat(array: np.ndarray) -> np.ndarray:
    """Rounded to float32 as the tool does, but held in float64 so that long sums keep their digits."""
    flat = array.ravel()
    return (flat.view(flat.real.dtype) if flat.dtype.kind == "c" else flat).astype("f4").astype("f8")


def _cosine(x: np.ndarray, y: np.ndarray) -> float:
    if x.size == 1 or not (x.any() or y.any()):
        return 1.0
    return float(np.minimum(x @ y / (np.linalg.norm(x) * np.linalg.norm(y)), 1.0))


def _distribution(values: np.ndarray) -> np.ndarray:
    if spread := np.ptp(values):
        values = (values - values.min()) / spread
    weights: np.ndarray = np.maximum(values, _EPSILON)
    weights /= weights.sum()
    return weights


def _spread(values: np.ndarray) -> str:
    mean, deviation = (0 if abs(number) < 0.001 else number for number in (values.mean(), values.std()))
    return f"({mean:.3f};{deviation:.3f})"


def metrics(tested: np.ndarray, reference: np.ndarray) -> dict[str, str]:
    """As text. An element that is the same NaN or infinity on both sides is left out."""
    with np.errstate(all="ignore"):
        x, y = _flat(tested), _flat(reference)
        kept = ~((np.isnan(x) & np.isnan(y)) | (np.isinf(x) & (x == y)))
        x, y = x[kept], y[kept]
        if not x.size:
            return {}
        error, norm = np.abs(x - y), np.linalg.norm(y)
        relative = np.where(np.abs(y) <= _EPSILON, 0, np.abs(x / y - 1))
        p, q = _distribution(x), _distribution(y)
        values = (
            _cosine(x, y),
            error.max(),
            relative.sum(),
            0.0 if norm <= _EPSILON else np.linalg.norm(error) / norm,
            np.maximum(p @ np.log(p / q), 0.0),  # rounding can take it below
            f"{_spread(x)},{_spread(y)}",
            error.mean(),
            np.sqrt(np.mean(error**2)),
            relative.max(),
            relative.mean(),
        )
    return {
        name: value if isinstance(value, str) else f"{value:.6f}"
        for name, value in zip(NAMES, values, strict=True)
        if reference.dtype != bool or name in _FOR_BOOLEANS
    }

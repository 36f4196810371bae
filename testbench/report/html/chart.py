"""The geometry of charts, in percent of the plot: they fit any width, and their text keeps its size."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

MAX_POINTS = 400  # of a series
_TICKS = 5

Point = tuple[float, float]


class Series(NamedTuple):
    name: str
    points: Sequence[Point]  # by rising x
    shape: Literal["line", "steps", "bars"] = "line"


class Pin(NamedTuple):
    """Something that happened at `x`."""

    x: float
    title: str
    anchor: str = ""
    tone: str = "bad"


class Tick(NamedTuple):
    at: float
    label: str


class Curve(NamedTuple):
    name: str
    outline: str
    area: str
    dots: Sequence[Point]


@dataclass(frozen=True)
class Chart:
    title: str
    x_label: str
    x_ticks: Sequence[Tick]
    y_ticks: Sequence[Tick]
    curves: Sequence[Curve]
    limit: Tick | None
    pins: Sequence[Pin]
    pin_name: str


def round_steps(low: float, high: float, whole: bool) -> list[float]:
    """Multiples of 1, 2 or 5 times a power of ten, from `low` to the first that reaches `high`."""
    rough = max((high - low) / _TICKS, 1 if whole else 0.001)
    power = 10 ** math.floor(math.log10(rough))
    step = next(power * factor for factor in (1, 2, 5, 10) if power * factor >= rough)
    return [step * index for index in range(math.ceil(low / step), math.ceil(high / step) + 1)]


def _label(value: float) -> str:
    for size, prefix in (1e9, "G"), (1e6, "M"), (1e4, "k"):
        if value >= size:
            return f"{value / (1e3 if prefix == 'k' else size):g}{prefix}"
    return f"{value:,g}"


def _thinned(points: Sequence[Point]) -> Sequence[Point]:
    """The lowest and the highest of each stretch, so that no spike is lost."""
    if len(points) <= MAX_POINTS:
        return points
    stride = math.ceil(2 * len(points) / (MAX_POINTS - 2))
    kept = {points[0], points[-1]}
    for start in range(0, len(points), stride):
        kept |= {pick(points[start : start + stride], key=lambda point: point[1]) for pick in (min, max)}
    return sorted(kept)


def _curve(series: Series, points: list[Point], bar: float) -> Curve:
    if series.shape == "bars":
        # At least a sliver, so that a small frame in a large buffer is seen to be there.
        bars = (f"M{x - bar / 2:.2f} 100V{min(y, 99.3)}h{bar:.2f}V100z" for x, y in points)
        return Curve(series.name, "", "".join(bars), ())
    template = "H{}V{}" if series.shape == "steps" else "L{} {}"
    outline = "M{} {}".format(*points[0]) + "".join(template.format(*point) for point in points[1:])
    if series.shape == "steps":
        return Curve(series.name, outline, f"{outline}V100H{points[0][0]}z", ())
    return Curve(series.name, outline, "", points if len(points) <= 40 else ())


def chart(
    title: str,
    x_label: str,
    series: Sequence[Series],
    limit: tuple[int, str] | None = None,
    pins: Sequence[Pin] = (),
    pin_name: str = "",
) -> Chart:
    """Each series needs a point. The y axis starts at 0."""
    xs = [x for each in series for x, _ in each.points] + [pin.x for pin in pins]
    left, right = min(xs), max(xs)
    slot = (right - left) / max(1, len(series[0].points) - 1) or 1
    if series[0].shape == "bars" or left == right:
        left, right = left - slot / 2, right + slot / 2
    highest = max(1, limit[0] * 1.1 if limit else 0, *(y for each in series for _, y in each.points))
    levels = round_steps(0, highest, whole=True)

    def across(x: float) -> float:
        return round(100 * (x - left) / (right - left), 2)

    def down(y: float) -> float:
        return round(100 - 100 * y / levels[-1], 2)

    bar = min(6, 80 * slot / (right - left))
    marks = round_steps(max(0, left), right, whole=all(isinstance(x, int) for x in xs))
    # Of pins that would cover each other, the first stands for them all.
    spots = {round(across(pin.x) * MAX_POINTS / 100): pin for pin in reversed(pins)}
    return Chart(
        title,
        x_label,
        [Tick(across(x), _label(x)) for x in marks if x <= right],
        [Tick(down(y), _label(y)) for y in levels],
        [_curve(each, [(across(x), down(y)) for x, y in _thinned(each.points)], bar) for each in series],
        Tick(down(limit[0]), limit[1]) if limit else None,
        [pin._replace(x=across(pin.x)) for pin in reversed(spots.values())],
        pin_name,
    )

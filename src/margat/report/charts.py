"""Small charts, as SVG images. An image can run no script, and the browser's fonts draw its text."""

import base64
import re
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from margat.inputs.words import figure, shown
from margat.report.template import filled

COLOURS = ["#2563a8", "#e07b20", "#2e9b62", "#c8404a", "#8460b8", "#8c6246", "#d670b0", "#17a2b0", "#a3a51f", "#6b7280"]
GREY = "#7b8794"
_LEFT, _RIGHT, _TOP, _BOTTOM = 64, 470, 10, 250  # of the plotting area, in the image's own units


class Series(NamedTuple):
    x: Any
    y: Any
    shape: str  # "line", "dotted", "area" or "dots"
    name: str = ""
    colour: str = COLOURS[0]
    sizes: Any = 1.8  # of the dots


@dataclass
class Axis:
    title: str = ""  # without one, it has no ticks
    bounds: tuple[float, float] | None = None
    is_log: bool = False
    is_whole: bool = False
    has_ticks: bool = True

    def _turned(self, values: Any) -> np.ndarray:
        return np.log10(values) if self.is_log else np.asarray(values, float)

    def laid_out(
        self, values: list[Any], start: float, stop: float
    ) -> tuple[list[np.ndarray], list[tuple[float, str]]]:
        """The places of each series' values from `start` to `stop`, and the ticks with their texts."""
        every = self._turned(np.concatenate(values) if self.bounds is None else self.bounds)
        low, high = every[np.isfinite(every)].min(initial=np.inf), every[np.isfinite(every)].max(initial=-np.inf)
        low, high = (low, high) if low < high else (low - 1, low + 1) if low == high else (0, 1)
        power = 10 ** np.floor(np.log10((high - low) / 5))
        step = next(power * each for each in (1, 2, 5, 10) if (high - low) / (power * each) <= 6)
        step = max(1, step) if self.is_log or self.is_whole else step
        ticks = (
            step * np.arange(np.ceil(low / step), np.floor(high / step + 1e-9) + 1) if self.has_ticks else np.empty(0)
        )

        def placed(turned: np.ndarray) -> np.ndarray:
            return np.nan_to_num(start + (turned - low) / (high - low) * (stop - start), posinf=0, neginf=0).round(1)

        texts = [figure(10**tick if self.is_log else round(tick, 12)) for tick in ticks.tolist()]
        return [placed(self._turned(each)) for each in values], list(zip(placed(ticks).tolist(), texts, strict=True))


@dataclass
class Chart:
    x: Axis
    y: Axis
    series: list[Series] = field(default_factory=list)

    def address(self) -> str:
        xs, x_ticks = self.x.laid_out([each.x for each in self.series], _LEFT, _RIGHT)
        ys, y_ticks = self.y.laid_out([each.y for each in self.series], _BOTTOM, _TOP)
        drawn = [
            (
                each,
                list(zip(x.tolist(), y.tolist(), np.broadcast_to(each.sizes, len(x)).round(1).tolist(), strict=True)),
            )
            for each, x, y in zip(self.series, xs, ys, strict=True)
        ]
        # XML allows no control character.
        legend = [
            (shown(re.sub(r"[\x00-\x1f\ufffe\uffff]", " ", each.name), 32), each.colour)
            for each in self.series
            if each.name
        ]
        area = {"left": _LEFT, "right": _RIGHT, "top": _TOP, "bottom": _BOTTOM}
        image = filled("chart.svg", chart=self, drawn=drawn, x_ticks=x_ticks, y_ticks=y_ticks, legend=legend, **area)
        return "data:image/svg+xml;base64," + base64.b64encode(image.encode(errors="replace")).decode()

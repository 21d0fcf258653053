"""The arguments and the fitted run of any estimator, as scikit-learn expects them."""

import os
from collections.abc import Mapping
from typing import Any, ClassVar, Generic, Self, TypeVar

import polars as pl

from margat._workers import device_named
from margat.config import Request
from margat.errors import MargatError
from margat.estimators.frames import Frame, as_pandas
from margat.reading.dataset import Dataset
from margat.run.base import BaseRun

Source = Any  # a `Graph`; or a frame, a dictionary of frames or a path, which the model reads with its own schema
FilePath = str | os.PathLike[str]
AnyRun = TypeVar("AnyRun", bound=BaseRun)


class Estimator(Generic[AnyRun]):
    _sklearn_type: ClassVar[str | None] = None

    def __init__(
        self, model: str | None = None, preset: str = "default", seed: int = 0, *, device: str = "cpu", **settings: Any
    ) -> None:
        self._params: dict[str, Any] = {}
        self._fitted: AnyRun | None = None
        self._sklearn_output_config: dict[str, str] = {}  # under the name that `clone` copies
        self.set_params(model=model, preset=preset, seed=seed, device=device, **settings)

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """The constructor's arguments, as they were given."""
        return dict(self._params)

    def set_params(self, **params: Any) -> Self:
        """Change arguments of the constructor. They take effect at the next `fit`."""
        settings = self._params | params
        preset, seed, device = (settings.pop(name) for name in ("preset", "seed", "device"))
        self._request, self._device = Request.of(preset, seed, **settings), device_named(device)
        self._params |= params
        return self

    def set_output(self, *, transform: str | None = None) -> Self:
        """With "pandas", tables come back as pandas frames, with whole ids and classes in their own types.

        "polars" and "default" undo that, and None changes nothing.
        """
        if transform not in (None, "default", "pandas", "polars"):
            raise MargatError(f"transform is {transform!r}. Make it 'pandas', 'polars' or 'default'.")
        if transform is not None:
            self._sklearn_output_config = {"transform": transform}
        return self

    def _class_values(self) -> Mapping[str, Any]:
        """By name."""
        return {}

    def _output(self, table: pl.DataFrame, dataset: Dataset | None) -> Frame:
        wants_pandas = self._sklearn_output_config.get("transform") == "pandas"
        database = None if dataset is None else dataset.database
        return as_pandas(table, database, self._class_values()) if wants_pandas else table

    def __repr__(self) -> str:
        settings = "".join(f"{name}={value!r}, " for name, value in self._request.overrides.items())
        return f"{type(self).__name__}({settings}preset={self._request.preset!r}, seed={self._request.seed})"

    # Inheriting these from scikit-learn would add a second of imports to every prediction.

    def __sklearn_is_fitted__(self) -> bool:
        return self._fitted is not None

    def __sklearn_tags__(self) -> Any:
        from sklearn.utils import Tags, TargetTags

        return Tags(estimator_type=self._sklearn_type, target_tags=TargetTags(required=False))

    @property
    def _run(self) -> AnyRun:
        if self._fitted is None:
            raise MargatError("This model is not trained yet. Call fit(graph) first.")
        return self._fitted

    @property
    def settings(self) -> dict[str, Any]:
        """Every setting that training used."""
        return self._run.settings.model_dump()

"""What must match for training to be resumed."""

from typing import Any

from margat.config import Settings
from margat.errors import MargatError
from margat.training.job import Plan

FORMAT = 4  # of runs and checkpoints


def identity(digests: dict[str, str], settings: Settings, seed: int, version: int = FORMAT) -> dict[str, Any]:
    return {"format": version, "data": digests, "settings": {**settings.model_dump(mode="json"), "seed": seed}}


def identity_of(plan: Plan) -> dict[str, Any]:
    return identity(plan.digests, plan.settings, plan.seed)


def is_of_earlier_release(identity: dict[str, Any]) -> bool:
    return identity.get("format", 0) < FORMAT


def changed_data(before: dict[str, Any], now: dict[str, Any]) -> list[str]:
    return [part for part, value in now["data"].items() if before["data"].get(part, value) != value]


def must_begin_anew(before: dict[str, Any], now: dict[str, Any]) -> bool:
    """Of an earlier release's work. Its network for dated tables read other inputs than today's does."""
    return not before.get("finished") and bool(changed_data(before, now) or before["settings"].get("history"))


def check_same(before: dict[str, Any], now: dict[str, Any], place: str) -> None:
    # Settings adapt to the data, so other data is the difference to name first.
    differences = [f"the {part} changed" for part in changed_data(before, now)]
    if not differences:
        differences = [
            f"{name} was {value} and is now {now['settings'].get(name)}"
            for name, value in before["settings"].items()
            if now["settings"].get(name) != value
        ]
    if differences:
        raise MargatError(
            f"{place}: can't resume, as {'; '.join(differences)}. Undo that, or start anew with --overwrite."
        )

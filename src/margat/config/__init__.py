"""Frozen, validated settings, and the presets that fill them in."""

from margat.config.presets import PRESETS, Profile, check_request, resolve
from margat.config.settings import MODELS, Settings

__all__ = ["MODELS", "PRESETS", "Profile", "Settings", "check_request", "resolve"]

"""Frozen, validated settings, and the presets that fill them in."""

from margat.config.default import Profile
from margat.config.presets import PRESETS, Request
from margat.config.settings import MODELS, Settings

__all__ = ["MODELS", "PRESETS", "Profile", "Request", "Settings"]

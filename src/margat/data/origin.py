"""Where a graph came from."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from margat.features.encoder import Encoder, Raw


@dataclass(frozen=True)
class Origin:
    # How to load it again: {"dataset": name}, {"store": path}, or the arguments of `read_graph`.
    # Empty for data frames.
    source: dict[str, Any] = field(default_factory=dict)
    columns: dict[str, Any] = field(default_factory=dict)  # the column options
    encoder: "Encoder | None" = None
    raw: "Raw | None" = None  # the tables, so that a model can apply its own encoder to them
    ignored: dict[str, str] = field(default_factory=dict)  # columns left out, and why
    roles: dict[str, Any] = field(default_factory=dict)  # the columns that held the ids, labels and so on


def origin_of(graph: Any) -> Origin:
    return graph._origin or Origin()

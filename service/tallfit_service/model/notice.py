"""Something that a user should know about a model."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Notice:
    kind: str  # stable, for programs
    message: str

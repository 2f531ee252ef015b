"""Game records with suits: serialization, replay and rendering."""

from .view import SPECTATOR, View

__all__ = ["SPECTATOR", "View"]

"""Game records with suits: serialization, replay and rendering."""

from .page import describe_game, format_image_url, format_page
from .view import SPECTATOR, View

__all__ = ["SPECTATOR", "View", "describe_game", "format_image_url", "format_page"]

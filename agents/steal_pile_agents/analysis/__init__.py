"""Analysis of positions, recorded games and policies."""

"""Heuristic baselines, and policy adapters for functions, SB3 models and language models."""

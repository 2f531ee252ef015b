"""Utilities for imports, option parsing, statistics, seeding, parallelism and output files."""

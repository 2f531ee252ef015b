"""Policies that select actions by searching from an observation."""

"""Loading of built-in, saved and user-defined policies by name."""

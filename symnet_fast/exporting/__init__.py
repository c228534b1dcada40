"""Turns a folded model into files that run without this package's Python."""

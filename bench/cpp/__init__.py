"""Exported files and the C++ examples, against Python."""

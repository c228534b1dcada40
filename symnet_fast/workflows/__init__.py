"""Whole jobs, from files to files. Each is one command of the CLI, and none prints."""

"""Fetches photos from their URLs, many at a time."""

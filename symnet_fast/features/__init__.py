"""Images, their boxes and listings, and the files and the cache that hold their features."""

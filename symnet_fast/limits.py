"""The limits on inputs. Each lies well above what users bring, and makes the refusal of a wrong file quick."""

MOST_IMAGE_BYTES = 200 << 20  # also of any other file in a tar shard
MOST_IMAGE_PIXELS = 80_000_000  # as it is decoded, which for a large JPEG is at a fraction of its size
MOST_TABLE_BYTES = 2 << 30  # of a text table that is read whole
MOST_LINE_CHARACTERS = 64 << 20  # of a text file, and so of a cell
MOST_NESTING = 32  # of lists and objects in a JSON record
MOST_EMPTY_CELLS = 10_000_000  # of a sheet that is nearly all empty, up to its last filled row and column
MOST_ATTRIBUTES = 10_000
MOST_PAIRS = 50_000_000

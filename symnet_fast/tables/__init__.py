"""Tables in any container: `opening.open_table` reads them as Arrow batches or as text, and `writers` writes them."""

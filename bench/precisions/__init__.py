"""From features to the top five pairs, in every precision of ours and of the inference engines."""

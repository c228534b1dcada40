"""The one way in for photos and features. `opening.open_source` alone decides what an input is."""

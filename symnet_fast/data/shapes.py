from symnet_fast.datasets.shapes import ATTRIBUTES, OBJECTS, draw_pictures, extract_features

__all__ = ["ATTRIBUTES", "OBJECTS", "draw_pictures", "extract_features"]

"""Writes a small synthetic data set in every form that the docs' examples use, to the folder `toy`."""

import csv
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np
from PIL import Image

from symnet_fast.datasets.shapes import ATTRIBUTES, OBJECTS, draw_pictures, extract_features

folder = Path("toy")
(folder / "images").mkdir(parents=True, exist_ok=True)
pictures = draw_pictures(per_pair=16, seed=0)
np.save(folder / "features.npy", extract_features(pictures.pixels))
for number, pixels in enumerate(pictures.pixels):
    Image.fromarray(pixels).save(folder / "images" / f"{number}.png")


def write(name: str, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    with (folder / name).open("w", newline="") as file:
        csv.writer(file).writerows([header, *rows])


rows = [(f"images/{number}.png", *label) for number, label in enumerate(pictures.labels)]
write("labels.csv", ["image", "attribute", "object", "split"], rows)
# Here the shape is an attribute too, and each pair is a class of its own.
write("multi.csv", ["image", "attributes", "split"], ((image, f"{a}|{o}", split) for image, a, o, split in rows))
write("by_class.csv", ["image", "class", "split"], ((image, f"{a} {o}", split) for image, a, o, split in rows))
names = [*ATTRIBUTES, *OBJECTS]
flags = ([f"{a} {o}", *(int(name in (a, o)) for name in names)] for a in ATTRIBUTES for o in OBJECTS)
write("classes.csv", ["class", *names], flags)
write("synonyms.csv", ["attribute", "synonym"], [("dotted", "checkered")])

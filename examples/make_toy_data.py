"""Draws a small catalogue of coloured shapes in the folder `toy`, with every kind of table that the docs use."""

import csv
import shutil
from collections.abc import Iterable, Sequence
from itertools import product, zip_longest
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageDraw

COLOURS = {
    "red": (200, 60, 60),
    "green": (70, 160, 90),
    "blue": (70, 100, 200),
    "yellow": (210, 180, 60),
    "purple": (140, 80, 180),
}
# The distances of each shape's corners from its centre, at equal angles.
SHAPES = {"circle": [1.0] * 24, "square": [0.85, 1.2] * 4, "triangle": [1.3] * 3, "cross": [1.2, 1.2, 0.4, 0.4] * 4}
RADII = {"small": 17, "large": 27}
PIXELS = 96
# The splits of one pair's photos. Six pairs have no training photo, and so are unseen.
USUAL_SPLITS = ["train"] * 14 + ["val", "test"] * 5
HELD_OUT = {
    **dict.fromkeys([("red", "circle"), ("green", "triangle"), ("purple", "square")], "val"),
    **dict.fromkeys([("blue", "square"), ("yellow", "cross"), ("red", "triangle")], "test"),
}

folder, random = Path("toy"), np.random.default_rng(0)


class Product(NamedTuple):
    sku: str
    colour: str
    shape: str
    size: str
    split: str

    @property
    def photo(self) -> str:
        return f"photos/{self.sku}.jpg"


def draw(rgb: Sequence[float], shape: str, size: str) -> Image.Image:
    """Its place, angle, background and grain vary."""
    radii = RADII[size] * random.uniform(0.85, 1.15) * np.array(SHAPES[shape])
    angles = np.linspace(0, 2 * np.pi, len(radii), endpoint=False) + random.uniform(-0.3, 0.3)
    x, y = random.normal(PIXELS / 2, 3, size=2)
    picture = Image.new("RGB", (PIXELS, PIXELS), (int(random.uniform(190, 250)),) * 3)
    corners = np.column_stack([x + radii * np.sin(angles), y - radii * np.cos(angles)])
    ImageDraw.Draw(picture).polygon(corners.ravel().tolist(), tuple(int(value) for value in np.clip(rgb, 0, 255)))
    return Image.fromarray(random.normal(np.asarray(picture), 6).clip(0, 255).astype(np.uint8))


def write(name: str, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    with (folder / name).open("w", newline="") as file:
        csv.writer(file, lineterminator="\n").writerows([header, *rows])


for name in ("photos", "new-photos", "next-year/photos"):
    (folder / name).mkdir(parents=True, exist_ok=True)

labels = [
    (colour, shape, random.choice(list(RADII)), HELD_OUT.get((colour, shape), split))
    for colour, shape, split in product(COLOURS, SHAPES, USUAL_SPLITS)
]
products = [Product(str(1001 + number), *labels[row]) for number, row in enumerate(random.permutation(len(labels)))]
thumbnails = []
for item in products:
    shade = random.normal(COLOURS[item.colour], 28)  # the colours overlap, so that a model makes some mistakes
    (picture := draw(shade, item.shape, item.size)).save(folder / item.photo)
    thumbnails.append(np.asarray(picture.reduce(12), np.float32).ravel() / 255)
np.save(folder / "features.npy", np.stack(thumbnails))  # these stand in for a backbone's features

# Photos with no labels: a seen pair, an unseen one, a colour between blue and purple, and noise.
draw(COLOURS["green"], "circle", "large").save(folder / "new-photos/a.jpg")
draw(COLOURS["blue"], "square", "large").save(folder / "new-photos/b.jpg")
draw((110, 90, 190), "cross", "large").save(folder / "new-photos/c.jpg")
Image.fromarray(random.integers(256, size=(PIXELS, PIXELS, 3), dtype=np.uint8)).save(folder / "new-photos/d.jpg")
shutil.copy(folder / "new-photos/b.jpg", folder / "photo.jpg")

write(
    "labels.csv", ["image", "attribute", "object", "split"], ((p.photo, p.colour, p.shape, p.split) for p in products)
)
write("synonyms.csv", ["attribute", "synonym"], [("blue", "purple")])

# A spreadsheet as a shop would keep it: its own headings, no paths, no splits, and two wrong colours.
sheet = [[p.sku, p.colour, p.shape, p.size, f"{random.uniform(2, 20):.2f}"] for p in products]
for row in (sheet[40], sheet[300]):
    row[1] = "yellow" if row[1] != "yellow" else "blue"
write("catalogue.csv", ["sku", "colour", "shape", "size", "price"], sheet)

# Several attributes an image.
tagged = ((p.photo, f"{p.colour}|{p.size}", p.shape, p.split) for p in products)
write("multi.csv", ["image", "attributes", "object", "split"], tagged)

# For zero-shot learning, each pair is a class, and its colour and shape are the attributes that describe it.
write("by_class.csv", ["image", "class", "split"], ((p.photo, f"{p.colour} {p.shape}", p.split) for p in products))
names = [*COLOURS, *SHAPES]
flags = ([" ".join(pair), *(int(name in pair) for name in names)] for pair in product(COLOURS, SHAPES))
write("classes.csv", ["class", *names], flags)

# What a new user has: the names to look for, in two lists of any lengths.
write("names.csv", ["attribute", "object"], zip_longest(COLOURS, SHAPES))

# Next year's stock is paler, and has only two of the shapes. Somebody has labelled every second row.
later = []
for sku in range(2001, 2201):
    colour, shape = random.choice(list(COLOURS)), random.choice(["circle", "cross"])
    draw(random.normal(COLOURS[colour], 28) * 0.7 + 75, shape, "small").save(folder / f"next-year/photos/{sku}.jpg")
    later.append([sku, colour, shape] if sku % 2 else [sku, "", ""])
write("next-year/stock.csv", ["sku", "colour", "shape"], later)
print(f"Wrote {len(products)} photos and their tables to {folder}/")

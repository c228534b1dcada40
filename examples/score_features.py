"""Prints the three likeliest pairs for the first rows of a feature file.

python examples/score_features.py symnet-demo/shapes.safetensors symnet-demo/shapes.npy
"""

import sys

import numpy as np

import symnet_fast

model = symnet_fast.load(sys.argv[1])
scorer = symnet_fast.Scorer(model)
print(scorer)

top = scorer.top_pairs(np.load(sys.argv[2], mmap_mode="r")[:5], k=3)
for scores, attributes, objects in zip(*top, strict=True):
    pairs = zip(scores, attributes, objects, strict=True)
    print(", ".join(f"{model.attributes[a]} {model.objects[o]} {score:.2f}" for score, a, o in pairs))

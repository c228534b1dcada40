"""The public functions: their signatures, from which the commands get their flags too.

Each builds a few configs and hands them to its workflow. It imports that only then, so that help needs no torch.
"""

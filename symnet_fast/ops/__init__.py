"""The fused operators and their backends. Importing this package defines `torch.ops.symnet_fast`."""

from symnet_fast.ops import native, registration

if native.load_operators() is None:
    registration.register()

"""The fused operators and their backends. Importing this package defines `torch.ops.symnet_fast`."""

from symnet_fast.ops import cuda_backend, native, registration
from symnet_fast.threads import keep_torch_within_quota

keep_torch_within_quota()

if native.load_operators() is None:
    if native.load_cuda_operators() is None:
        cuda_backend.register()
    registration.register()

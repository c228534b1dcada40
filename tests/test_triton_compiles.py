"""Compiles the Triton kernel for real GPUs, which needs none. It runs as a script, outside the interpreter mode."""

import json
import os
import subprocess
import sys

import pytest

SMALLEST_SHARED_MEMORY = 99 * 1024  # for one program, on sm_86 and sm_89
CASES = [  # D, H, the operands' type, distances or embeddings
    (300, 768, "fp32", True),
    (300, 768, "fp16", True),
    (300, 768, "bf16", False),
    (128, 1536, "fp32", False),
    (5, 3, "fp16", True),
    (1000, 100, "fp16", True),
]


def compile_kernel(capability, width, hidden, operand, distances):
    import triton
    from symnet_fast.kernels.fused_transform import choose_tiling, transform_kernel
    from triton.backends.compiler import GPUTarget

    from symnet_fast.ops.backends import PRECISIONS

    constants = choose_tiling(width, PRECISIONS[operand])._asdict() | {"D": width, "H": hidden, "DISTANCES": distances}
    options = {name: constants.pop(name) for name in ("num_warps", "num_stages")}
    if distances:
        constants["attribute"] = None
    types = {"w1": f"*{operand}", "w2": f"*{operand}", "attribute": "*i64"}
    types |= dict.fromkeys(("rows", "attributes", "first_network"), "i32") | dict.fromkeys(constants, "constexpr")
    signature = {name: types.get(name, "*fp32") for name in transform_kernel.arg_names}
    source = triton.compiler.ASTSource(transform_kernel, signature, constants)
    kernel = triton.compile(source, target=GPUTarget("cuda", capability, 32), options=options)
    ptx = kernel.asm["ptx"]
    return {"shared": kernel.metadata.shared, "cubin": len(kernel.asm["cubin"]), "tensor_cores": "mma." in ptx}


@pytest.mark.parametrize("capability", [80, 90])
def test_the_kernel_compiles(capability):
    pytest.importorskip("triton")
    environment = os.environ | {"TRITON_INTERPRET": "0"}
    output = subprocess.check_output([sys.executable, __file__, str(capability)], env=environment, text=True)
    for (_, _, operand, _), kernel in zip(CASES, json.loads(output), strict=True):
        assert kernel["cubin"] > 0
        assert kernel["shared"] <= (SMALLEST_SHARED_MEMORY if capability == 80 else 227 * 1024)
        assert kernel["tensor_cores"] == (operand != "fp32")  # fp32 must not slip into TF32


if __name__ == "__main__":
    json.dump([compile_kernel(int(sys.argv[1]), *case) for case in CASES], sys.stdout)

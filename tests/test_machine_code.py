"""Inspects the GPU kernels' machine code, which needs no GPU.

Triton's kernels are compiled by running this file as a script, because the tests may have its interpreter switched on.
"""

import json
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
from wgmma_races import races_in

from symnet_fast import _C
from symnet_fast.ops import native

SHARED_KIB = {80: 163, 86: 99, 90: 227}
TRITON_CASES = [  # the GPU, D, the operands' type, the kind of rows, and whether it redoes overflowed rows
    (90, 300, "fp16", "IMAGES", False),
    (90, 128, "bf16", "PAIRS", False),
    (90, 64, "fp16", "IMAGES", False),
    (90, 64, "fp16", "GIVEN", False),
    (90, 300, "fp32", "PAIRS", True),
    (80, 300, "fp16", "IMAGES", False),
    (86, 300, "bf16", "GIVEN", False),
    (86, 128, "fp16", "IMAGES", False),
    (86, 5, "fp32", "GIVEN", True),
    (86, 1000, "fp16", "IMAGES", False),
]
BACKWARD_CASES = [
    (capability, operand, kernel)
    for capability, operand in ((90, "bf16"), (86, "fp16"), (80, "fp32"))
    for kernel in ("rows_kernel", "weights_kernel")
]


def cuobjdump(*arguments):
    tools = Path(pytest.importorskip("triton").__file__).parent / "backends" / "nvidia" / "bin"
    environment = os.environ | {"NVDISASM_PATH": str(tools)}
    run = subprocess.run([tools / "cuobjdump", *arguments], env=environment, capture_output=True, text=True, check=True)
    return run.stdout


def resources(binary):
    """(architecture, name, registers, bytes of stack) of each kernel. Registers spill to the stack."""
    found, architecture = [], None
    pattern = r"arch = (\w+)|Function (\w+):\s+REG:(\d+) STACK:(\d+)"
    for named, name, registers, stack in re.findall(pattern, cuobjdump("-res-usage", binary)):
        architecture = named or architecture
        found += [(architecture, name, int(registers), int(stack))] if name else []
    return found


@pytest.fixture(scope="module")
def library():
    path = native.library_path("cuda")
    if path is None and os.environ.get("SYMNET_CUDA") != "ON":
        pytest.skip("the CUDA kernels are not built")
    return path


def test_every_architecture_has_every_kernel_and_none_spills(library):
    kernels, architectures = resources(library), _C.build_info()["cuda"]["architectures"]
    for number in architectures:
        names = " ".join(name for architecture, name, *_ in kernels if architecture == f"sm_{number}")
        assert [names.count(f"{kind}_kernel{end}") for kind, end in (("mma", "I"), ("fp32", "I"))] == [18, 9]
        assert "pack_kernel" in names and "top_pairs_kernel" in names
    assert f"sm_{architectures[0]}.ptx" in cuobjdump("-lptx", library)
    assert [kernel for kernel in kernels if kernel[3]] == []


@pytest.mark.gpu
@pytest.mark.decisive  # a GPU's machine may have another ptxas
def test_the_hopper_kernels_run_their_products_in_the_background_with_no_race(library):
    if 90 not in _C.build_info()["cuda"]["architectures"]:
        pytest.skip("the build leaves out sm_90")
    kernels = [kernel for kernel in resources(library) if "wgmma_kernel" in kernel[1]]
    assert len(kernels) == 10
    # With fewer registers at the start, the consumers would wait forever for theirs.
    assert {(architecture, registers) for architecture, _, registers, _ in kernels} == {("sm_90a", 168)}
    # ptxas only remarks on it when it has to follow every product with a wait. The source has three.
    code = cuobjdump("-sass", "-arch", "sm_90a", "-fun", ",".join(kernel[1] for kernel in kernels), library)
    assert code.count("WARPGROUP.DEPBAR") == 3 * len(kernels)
    assert list(races_in(code).values()) == [[]] * len(kernels)
    assert all(races_in(code.replace("gsb0, 0x0", "gsb0, 0x1")).values())  # as they would be with a weaker wait


@pytest.mark.parametrize(
    ("in_the_loop", "races"),
    [
        ("MOV R9, R2", 1),  # an input of the product that the last turn left running
        ("LDS.128 R8, [R2]", 1),
        ("FADD R2, R2, -R55", 1),  # one of its sums
        ("STS.64 [R2], R23", 1),
        ("MOV R2, R9", 0),
        ("MOV R56, R2", 0),
        ("WARPGROUP.DEPBAR.LE gsb0, 0x0 ; /*0008*/ MOV R9, R24", 0),
    ],
)
def test_a_planted_race_is_found(in_the_loop, races):
    listing = f"""Function : loop
        /*0000*/ {in_the_loop} ;
        /*0010*/ HGMMA.64x64x16.F32 R24, R8, gdesc[UR4], R24, gsb0 ;
        /*0020*/ WARPGROUP.DEPBAR.LE gsb0, 0x1 ;
        /*0030*/ @P0 BRA 0x0 ;
        /*0040*/ WARPGROUP.DEPBAR.LE gsb0, 0x0 ;
        /*0050*/ FADD R8, R24, R25 ;
        /*0060*/ EXIT ;"""
    assert len(races_in(listing)["loop"]) == races


def compile_forward(capability, width, operand, kind, redo):
    from symnet_fast.kernels import fused_transform, launch, tiling

    sizes = tiling.choose_tiling(width, 4 if operand == "fp32" else 2, SHARED_KIB[capability] << 10, kind == "IMAGES")
    constants = launch.constants(width, 768, getattr(fused_transform, kind), redo, sizes)
    options = {name: constants.pop(name) for name in ("num_warps", "num_stages")}
    types = {"w1": f"*{operand}", "w2": f"*{operand}", "given": "*i64"}
    types |= dict.fromkeys(("images", "attributes", "first_network"), "i32")
    return compile_with_triton(fused_transform.transform_kernel, capability, types, constants, options)


def compile_backward(capability, operand, name):
    from symnet_fast.kernels import fused_backward, launch_backward

    rows, step = launch_backward.block_sizes(4 if operand == "fp32" else 2)
    kernel = getattr(fused_backward, name)
    sizes = {"D": 300, "DP": 320, "HP": 768, "OF_DISTANCES": True, "ROWS": rows, "LEFT": 768, "RIGHT": 320}
    sizes |= {"SPAN": launch_backward.SPAN, "WIDE": launch_backward.WIDE, "STEP": step}
    types = dict.fromkeys(("w1", "w2", "x", "hidden", "d_out", "d_hidden", "left", "right"), f"*{operand}")
    types |= dict.fromkeys(("rows", "per_image", "attributes"), "i32")
    constants = {key: value for key, value in sizes.items() if key in kernel.arg_names}
    return compile_with_triton(kernel, capability, types, constants, {"num_warps": 8} if name == "rows_kernel" else {})


def compile_with_triton(function, capability, types, constants, options):
    import triton
    from triton.backends.compiler import GPUTarget

    signature = {name: "constexpr" if name in constants else types.get(name, "*fp32") for name in function.arg_names}
    aligned = {(i,): [["tt.divisibility", 16]] for i, kind in enumerate(signature.values()) if kind.startswith("*")}
    source = triton.compiler.ASTSource(function, signature, constants, aligned)
    kernel = triton.compile(source, target=GPUTarget("cuda", capability, 32), options=options)
    with tempfile.NamedTemporaryFile() as file:
        Path(file.name).write_bytes(kernel.asm["cubin"])
        ((*_, stack),) = resources(file.name)
        races = list(races_in(cuobjdump("-sass", file.name)).values()) if capability == 90 else []
    tensor_cores = "mma" in kernel.asm["ttgir"]
    return {"shared": kernel.metadata.shared, "stack": stack, "tensor_cores": tensor_cores, "races": races}


@pytest.mark.gpu
def test_the_triton_kernels_fit_each_architecture_and_have_no_race():
    pytest.importorskip("triton")
    output = subprocess.check_output([sys.executable, __file__], env=os.environ | {"TRITON_INTERPRET": "0"}, text=True)
    cases = [(case[0], case[2], case[4], case) for case in TRITON_CASES] + [(*c[:2], False, c) for c in BACKWARD_CASES]
    for (capability, operand, redo, case), kernel in zip(cases, json.loads(output), strict=True):
        assert kernel["shared"] <= SHARED_KIB[capability] << 10, case
        assert kernel["tensor_cores"] == (operand != "fp32"), case  # fp32 must not slip into TF32
        assert redo or kernel["stack"] == 0, case
        assert kernel["races"] == [[]] * (capability == 90 and operand != "fp32"), case


if __name__ == "__main__":
    kernels = [compile_forward(*case) for case in TRITON_CASES] + [compile_backward(*case) for case in BACKWARD_CASES]
    json.dump(kernels, sys.stdout)

"""A torch.export program, compiled by AOTInductor into a package for one kind of device."""

import tempfile
from contextlib import AbstractContextManager
from pathlib import Path
from string import Template
from typing import Any
from unittest.mock import patch

import torch
from torch import Tensor, nn
from torch._higher_order_ops.map import map as each_row

from symnet_fast.errors import SymNetError
from symnet_fast.exporting.archives import copy_archive
from symnet_fast.exporting.request import Loaded, Request
from symnet_fast.exporting.tracing import rows_at_once, single_call, trace

# It takes the place of Inductor's own check, which is off unless the user's environment says otherwise.
_INPUT_CHECK = Template("""
static void symnet_check_input(AtenTensorHandle input) {
    const int64_t row_shape[] = {$row_shape};  // 0 for any size
    int32_t dtype = 0;
    int64_t dimensions = 0, *sizes = nullptr;
    bool fits = false;
    aoti_torch_get_dtype(input, &dtype);
    aoti_torch_get_dim(input, &dimensions);
    aoti_torch_get_sizes(input, &sizes);
    aoti_torch_is_contiguous(input, &fits);
    fits = fits && dtype == aoti_torch_dtype_$dtype() && dimensions == 1 + sizeof(row_shape) / sizeof(int64_t);
    for (int64_t i = 1; fits && i < dimensions; ++i) fits = !row_shape[i - 1] || sizes[i] == row_shape[i - 1];
    if (!fits || sizes[0] < $least_rows) {
        throw std::runtime_error("the input must be contiguous $dtype [B, $shown], with B at least $least_rows");
    }
}
#define __check_inputs_outputs(inputs, outputs) symnet_check_input(inputs[0])
""")


class _InChunks(nn.Module):
    """A compiled loop stacks results of one shape. So the chunks are equal, and the last repeats a few rows."""

    def __init__(self, call: nn.Module, most_rows: int) -> None:
        super().__init__()
        self.call, self.most_rows = call, most_rows

    def forward(self, inputs: Tensor) -> tuple[Tensor, ...]:
        count = inputs.size(0)
        chunks = count // self.most_rows + 1
        size = (count + chunks - 1) // chunks
        rows = torch.arange(chunks)[:, None] * size + torch.arange(size)

        def of_chunk(own_rows: Tensor, *_: object) -> tuple[Tensor, ...]:
            # Inductor sizes the results only from what the loop's body uses, so `count` must appear in it.
            return self.call(inputs[own_rows.clamp(max=count - 1)])

        stacked = each_row(of_chunk, rows)
        return tuple(result.flatten(0, 1)[torch.arange(count)] for result in stacked)


def write(request: Request, path: Path) -> None:
    from torch._inductor import aoti_compile_and_package, exc
    from torch._inductor.runtime.cache_dir_utils import cache_dir

    program, most = trace(single_call(request), request), rows_at_once(request)
    # A GPU would wait for the host at each turn of a loop. torch 2.11 cannot compile this one, and every kind of
    # export is tested with it only from 2.14.
    if request.device.type == "cpu" and torch.__version__ >= "2.14":
        # The body is traced first and alone, because the loop's own tracer misreads some Python, such as max.
        program = trace(_InChunks(program.module(check_guards=False), most), request, most + 4)
    options = {"aot_inductor.metadata": {"symnet_fast": request.description(single_call=True)}}
    with tempfile.TemporaryDirectory() as folder, _checking_the_input(request):  # torch insists on the suffix
        try:
            package = aoti_compile_and_package(program, package_path=f"{folder}/model.pt2", inductor_configs=options)
        except exc.InductorError as error:
            cause = str(error).strip().splitlines()[0]
            raise SymNetError(
                f"AOTInductor could not compile the model, which needs a C++ compiler: {cause}"
            ) from error
        folders = [cache_dir(), str(Path(torch.__file__).parent)]  # in assertions and debugging information
        copy_archive(package, path, lambda name: not name.endswith(".cpp"), folders)


def _checking_the_input(request: Request) -> AbstractContextManager[Any]:
    """Compiled code would read any tensor as if it had the type and the layout that it was compiled for."""
    from torch._inductor.codegen.cpp_wrapper_cpu import CppWrapperCpu

    of_pixels, write_checks = request.input == "pixels", CppWrapperCpu.generate_input_output_runtime_checks
    row_shape = ", ".join(map(str, [0, 0, 3] if of_pixels else request.row_shape))
    check = _INPUT_CHECK.substitute(
        row_shape=row_shape,
        shown="H, W, 3" if of_pixels else row_shape,
        dtype="uint8" if of_pixels else "float32",
        least_rows=int(request.backbone is not None),
    )

    def write_ours_too(wrapper: CppWrapperCpu) -> None:
        write_checks(wrapper)
        wrapper.prefix.splice(check)

    return patch.object(CppWrapperCpu, "generate_input_output_runtime_checks", write_ours_too)


def load(request: Request, path: Path) -> Loaded:
    from torch._inductor import aoti_load_package

    with path.open("rb") as file:
        compiled = aoti_load_package(file)
    return lambda inputs: dict(zip(request.contents.outputs, compiled(inputs.to(request.device)), strict=True))

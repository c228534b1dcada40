"""A torch.export program, compiled by AOTInductor into a package for one kind of device."""

import shutil
import tempfile
from pathlib import Path

import torch
from torch import Tensor, nn
from torch._higher_order_ops.map import map as each_row

from symnet_fast.errors import SymNetError
from symnet_fast.exporting.request import Loaded, Request
from symnet_fast.exporting.tracing import rows_at_once, single_call, trace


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

    program, most = trace(single_call(request), request), rows_at_once(request)
    # A GPU would wait for the host at each turn of a loop. torch 2.11 cannot compile this one, and every kind of
    # export is tested with it only from 2.14.
    if request.device.type == "cpu" and torch.__version__ >= "2.14":
        # The body is traced first and alone, because the loop's own tracer misreads some Python, such as max.
        program = trace(_InChunks(program.module(check_guards=False), most), request, most + 4)
    options = {"aot_inductor.metadata": {"symnet_fast": request.description(single_call=True)}}
    with tempfile.TemporaryDirectory() as folder:  # torch insists on the suffix
        try:
            package = aoti_compile_and_package(program, package_path=f"{folder}/model.pt2", inductor_configs=options)
        except exc.InductorError as error:
            cause = str(error).strip().splitlines()[0]
            raise SymNetError(
                f"AOTInductor could not compile the model, which needs a C++ compiler: {cause}"
            ) from error
        shutil.copyfile(package, path)


def load(request: Request, path: Path) -> Loaded:
    from torch._inductor import aoti_load_package

    with path.open("rb") as file:
        compiled = aoti_load_package(file)
    return lambda inputs: dict(zip(request.contents.outputs, compiled(inputs.to(request.device)), strict=True))

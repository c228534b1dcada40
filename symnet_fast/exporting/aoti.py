"""A torch.export program, compiled by AOTInductor into a package for one kind of device."""

import shutil
import tempfile
from pathlib import Path

from symnet_fast.errors import SymNetError
from symnet_fast.exporting.request import Loaded, Request
from symnet_fast.exporting.tracing import single_call, trace


def write(request: Request, path: Path) -> None:
    from torch._inductor import aoti_compile_and_package, exc

    program = trace(single_call(request), request)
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

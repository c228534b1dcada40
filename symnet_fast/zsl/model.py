"""A trained zero-shot model and its file. Its class table can be replaced without training again."""

from dataclasses import dataclass, field, replace
from itertools import compress
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from symnet_fast.datasets.classes import ClassTable, as_class_table
from symnet_fast.errors import SymNetError, quoted, require_choice, warn
from symnet_fast.files import StrPath
from symnet_fast.formats.tensor_files import ZERO_SHOT_KIND, TensorFormat, fingerprint, under
from symnet_fast.model.config import BackboneRecord
from symnet_fast.model.symnet import SymNet, assembled
from symnet_fast.names import indices_of
from symnet_fast.options.choices import Kind
from symnet_fast.zsl import rules
from symnet_fast.zsl.attributes import Description
from symnet_fast.zsl.methods import METHODS, Settings

ZERO_SHOT_FILE = TensorFormat(ZERO_SHOT_KIND, version=4)

_STATISTICS = ("means", "thresholds", "prior")


@dataclass(frozen=True, eq=False)
class ZeroShotModel:
    """A trained zero-shot model, with its class table.

    Get one from `symnet_fast.zsl.train`, from `symnet_fast.load`, or as a fitted estimator's `model_`.

    Attributes:
        classes: The classes' names, in index order.
        attributes: The names of the attributes that describe them.
        settings: The method's settings, whether given or chosen.
    """

    kind: ClassVar[Kind] = "classes"

    method: str
    complementary: bool
    settings: Settings
    description: Description
    # Empty with a SymNet. Otherwise those of `rules.Evidence`, the `scale` that gives the features unit spread
    # (already in the weights), and IAP's and ConSE's `seen_rows`.
    tensors: dict[str, Tensor] = field(repr=False)
    symnet: SymNet | None = field(default=None, repr=False)
    unseen_bias: float = 0.0  # added to the scores of classes that had no training image
    scale: float = 1.0  # from scores to logits
    backbone: BackboneRecord | None = None
    training_record: dict[str, Any] = field(default_factory=dict)

    def __repr__(self) -> str:
        return f"ZeroShotModel({self.method!r}, complementary={self.complementary}, {len(self.classes)} classes)"

    @property
    def backbone_weights(self) -> dict[str, Tensor]:
        return {} if self.symnet is None else self.symnet.backbone_weights

    @property
    def classes(self) -> list[str]:
        return list(self.description.table.classes)

    @property
    def attributes(self) -> list[str]:
        return list(self.description.table.attributes)

    @property
    def feature_dim(self) -> int:
        return len(self.tensors["mean"]) if self.symnet is None else self.symnet.feature_dim

    def with_classes(self, classes: StrPath | ClassTable) -> "ZeroShotModel":
        """A copy whose candidates are the rows of `classes`, another class x attribute table."""
        changed = replace(self, description=self.description.with_table(as_class_table(classes)))
        changed.description.warn_of_twins(by_flags=self.method in ("dap", "iap"))
        return changed

    def rule(self, candidates: NDArray[np.bool_] | None = None) -> rules.Calibrated:
        """From evidence to logits, over all classes or some, in float64."""
        described, among = self.description, slice(None) if candidates is None else candidates
        vectors = torch.from_numpy(described.vectors(self.complementary)[among])
        rule: nn.Module = rules.Compatibility(vectors)
        if self.method in ("dap", "iap"):
            present, prior = torch.from_numpy(described.present[among]), torch.from_numpy(described.prior)
            rule = direct = rules.Direct(present, prior, self.complementary)
            if self.method == "iap":
                rule = rules.Indirect(self.tensors["seen_rows"], direct)
        elif self.method == "conse":
            rule = rules.ConvexCombination(self.tensors["seen_rows"], vectors, int(self.settings["top_classes"]))
        elif self.method == "rank-aggregation":
            unit, learnable = vectors[:, : len(self.attributes)], torch.from_numpy(described.learnable)
            rule = rules.Aggregation(unit, learnable, self.complementary, self.settings["bandwidth"])
        bias = torch.from_numpy(~described.is_seen[among] * self.unseen_bias)
        return rules.Calibrated(rule, bias, self.scale).double()

    def symnet_columns(self) -> list[int]:
        """Where the SymNet has each of the table's attributes."""
        assert self.symnet is not None
        advice = "train the SymNet on the same attributes"
        return indices_of("attribute", self.attributes, self.symnet.attributes, advice)

    def warn_about_table(self) -> None:
        described = self.description
        if self.symnet is not None:
            self.symnet_columns()
        if missing := np.count_nonzero(np.isnan(described.table.values)):
            warn(
                f"{described.table.path} has {missing} missing values; "
                "each counts as its attribute's mean, or as absent"
            )
        constant = list(compress(self.attributes, ~described.learnable))
        if constant and self.method in ("dap", "iap", "rank-aggregation"):
            warn(f"the attributes {quoted(constant)} are the same in all training classes, so they are left out")
        described.warn_of_twins(by_flags=self.method in ("dap", "iap"))

    def save(self, path: StrPath) -> None:
        """Writes one safetensors file to `path`, atomically."""
        ZERO_SHOT_FILE.write(path, *self._contents())

    def fingerprint(self) -> str:
        return fingerprint(*self._contents())

    def _contents(self) -> tuple[dict[str, Tensor], dict[str, Any]]:
        described = self.description
        arrays = {"values": described.table.values, "present": described.present}
        arrays |= {name: getattr(described, name) for name in _STATISTICS}
        tensors = {f"classes/{name}": torch.tensor(np.ascontiguousarray(array)) for name, array in arrays.items()}
        tensors |= {f"learnt/{name}": tensor for name, tensor in self.tensors.items()}
        if self.symnet is not None:
            tensors |= {f"symnet/{name}": tensor for name, tensor in self.symnet.stored_tensors().items()}
        header = {name: getattr(self, name) for name in ("method", "complementary", "settings", "unseen_bias", "scale")}
        return tensors, header | {
            "classes": self.classes,
            "attributes": self.attributes,
            "seen": described.seen,
            "symnet": None if self.symnet is None else self.symnet.header(),
            "backbone": None if self.backbone is None else self.backbone.stored(),
            "training": self.training_record,
        }


def load_zero_shot(path: StrPath) -> ZeroShotModel:
    tensors, header = ZERO_SHOT_FILE.read(path)
    try:
        require_choice("method", header["method"], METHODS)
        arrays = {name: tensor.numpy() for name, tensor in under("classes", tensors).items()}
        table = ClassTable(Path(path), header["classes"], header["attributes"], arrays["values"], arrays["present"])
        model = ZeroShotModel(
            header["method"],
            header["complementary"],
            header["settings"],
            Description(table, header["seen"], *(arrays[name] for name in _STATISTICS)),
            under("learnt", tensors),
            None if header["symnet"] is None else assembled(under("symnet", tensors), header["symnet"], path),
            header["unseen_bias"],
            header["scale"],
            None if header["backbone"] is None else BackboneRecord(**header["backbone"]),
            header["training"],
        )
        if model.symnet is None:
            evidence = rules.Evidence(model.tensors)(model.tensors["mean"][None])
        else:
            evidence = torch.zeros(1, len(model.symnet_columns()))
        logits = model.rule()(evidence.double())
        if not all(tensor.isfinite().all() for tensor in (logits, *model.tensors.values())):
            raise ValueError("some values are NaN or infinite")
    except (IndexError, KeyError, RuntimeError, TypeError, ValueError) as error:
        raise SymNetError(f"{path} is damaged: its header and tensors do not make a model ({error})") from error
    return model

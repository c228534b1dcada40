"""A model that stays loaded, and tags whatever form the images have."""

import copy
import os
import threading
import weakref
from collections.abc import Iterable, Mapping
from dataclasses import KW_ONLY, dataclass, field, replace
from itertools import groupby
from typing import Annotated, Any, Self

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from symnet_fast.backbones.extractor import Extractor
from symnet_fast.backbones.spec import resolve_backbone
from symnet_fast.features.listing import as_given
from symnet_fast.files import is_path
from symnet_fast.formats.arrays import as_numpy
from symnet_fast.model.symnet import Rows
from symnet_fast.options import shared
from symnet_fast.options.configs import BackboneRequest, Candidates, Compute
from symnet_fast.options.signatures import checked
from symnet_fast.pickling import OnceHeldItsMembers, reduced
from symnet_fast.tagging.models import ModelOrPath, task_for
from symnet_fast.tagging.task import Task


@dataclass(frozen=True)
class Tag:
    """An input's likeliest pair, attribute or class. What the model cannot tell is None.

    Attributes:
        attribute: The likeliest pair's attribute, or a multi-attribute model's likeliest one, or the first group's
            value, or the only label. None from a zero-shot model.
        object: The object, or a zero-shot model's class. None from a model that was trained with no objects.
        score: The probability of the pair or class among the candidates, or that of the attribute or the group's value.
        ranked: The `top_k` likeliest tags, starting with this one.
        attribute_score: The summed probability of the pairs with this attribute.
        object_score: The same for the object.
        unseen: Whether no training image shows the pair.
        unknown: Whether the input is unlike the training images.
        accepted: Whether the score reaches the threshold for `target_precision`, and the input is not unknown.
            Among narrowed candidates, it must also do so among all pairs. With groups, it is for all of them.
        attribute_accepted: The same for the attribute alone, or for the group's value.
        object_accepted: The same for the object alone.
        groups: From a model of groups, a tag for each group by its name.
        label: The attribute and the object in one text. From a model of single labels, it is that label.
    """

    attribute: str | None
    object: str | None
    score: float
    ranked: tuple["Tag", ...] = field(default=(), repr=False)
    _: KW_ONLY
    attribute_score: float | None = None
    object_score: float | None = None
    unseen: bool | None = None
    unknown: bool | None = None
    accepted: bool | None = None
    attribute_accepted: bool | None = None
    object_accepted: bool | None = None
    groups: Mapping[str, "Tag"] = field(default_factory=dict, repr=False, hash=False)

    @property
    def label(self) -> str:
        return " ".join(filter(None, (self.attribute, self.object)))


class Tagger(OnceHeldItsMembers):
    """Loads a model of any kind once, and tags images or features by name.

    Threads may share one, it can be pickled, and on the CPU it works in a forked process.

    Attributes:
        backend: The kernels that score: "cpu", "cuda", "triton" or "torch".
        precision: The precision of scoring.
        engine: What runs the backbone, once that is loaded: "openvino" or "torch".
        engine_precision: The backbone's precision, once it is loaded.
    """

    @checked()
    def __init__(
        self,
        model: Annotated[ModelOrPath, shared.ANY_MODEL_HELP],
        *,
        unseen_share: shared.UnseenShare = None,
        target_precision: shared.TargetPrecision = None,
        world: shared.World = None,
        pairs: shared.Pairs = None,
        classes: shared.OtherClasses = None,
        shortlist: shared.Shortlist = None,
        encoding: shared.Encoding = None,
        backbone: shared.Backbone = None,
        device: shared.Device = "cpu",
        precision: shared.Precision = "auto",
        backend: shared.Backend = "auto",
    ) -> None:
        """Later changes to a model in memory do not reach the tagger."""
        candidates = Candidates(world, unseen_share, target_precision, pairs, classes, shortlist, encoding)
        task = task_for(
            model if is_path(model) else copy.deepcopy(model), Compute(device, precision, backend), candidates
        )
        # This folds and packs the model. It also settles which GPU "cuda" is, whichever thread loads the backbone.
        self._assemble(task, BackboneRequest(backbone, str(task.scorer.device), precision, cache=False))

    @classmethod
    def for_job(cls, task: Task[Any, Any], request: BackboneRequest) -> Self:
        """It touches no device until it is used, which may be on another machine."""
        tagger = cls.__new__(cls)
        tagger._assemble(task, request)
        return tagger

    @property
    def backend(self) -> str:
        return self.task.scorer.backend

    @property
    def precision(self) -> str:
        return self.task.scorer.precision

    @property
    def engine(self) -> str | None:
        return self.extractor.engine.name if self.extractor.engine else None

    @property
    def engine_precision(self) -> str | None:
        return self.extractor.engine.precision if self.extractor.engine else None

    def __call__(self, inputs: Any, top_k: int | None = 1) -> list[Tag]:
        """One tag for each input. An input that cannot be tagged is an error that names it.

        Args:
            inputs: A list of paths, files' bytes, PIL images or uint8 RGB arrays [H, W, 3], in any mixture, or one of
                them alone; or floating point features [B, F].
            top_k: The length of each tag's `ranked`. None gives five, or all of a multi-attribute model's attributes.
        """
        top_k = self.task.checked_top_k(top_k)  # before any image is read
        return [_tag_of(entries) for entries in self.task.by_name(self._features_of(inputs), top_k)]

    def load_backbone(self) -> None:
        """Loads the backbone now. Otherwise the first image does, so that a program with only features needs none."""
        self.extractor.load()

    def _features_of(self, inputs: Any) -> Rows:
        if _is_floating(inputs):
            return inputs
        if not (items := as_list(inputs)):
            return np.empty((0, self.task.model.feature_dim), np.float32)
        if all(_is_floating(item) and item.shape == (self.task.model.feature_dim,) for item in items):
            return np.stack([as_numpy(item) for item in items])
        return self.extractor.features(as_given(items))

    def __reduce__(self) -> tuple[Any, ...]:
        return reduced("Tagger", self.task.model, backbone=self.extractor.spec.request.backbone, **self.task.keywords())

    def _assemble(self, task: Task[Any, Any], request: BackboneRequest) -> None:
        self.task = task
        self.extractor = Extractor(resolve_backbone(request, task.model))
        _alive.add(self)


def as_list(inputs: Any) -> list[Any]:
    """One image counts as a list of one. So does whatever is no collection, which is then refused by its type."""
    if isinstance(inputs, str | bytes | bytearray | memoryview | Image.Image | Mapping) or hasattr(inputs, "read"):
        return [inputs]
    if hasattr(inputs, "__array__"):
        array = as_numpy(inputs)
        return [array] if array.ndim == 0 or (array.ndim < 4 and array.dtype.kind in "biu") else list(array)
    return list(inputs) if isinstance(inputs, Iterable) else [inputs]


def _is_floating(values: object) -> bool:
    if isinstance(values, Tensor):
        return values.is_floating_point()
    return isinstance(values, np.ndarray) and values.dtype.kind == "f"


def _tag_of(entries: list[dict[str, Any]]) -> Tag:
    if "group" in entries[0]:
        groups = {name: _tag_of(list(ranked)) for name, ranked in groupby(entries, lambda entry: entry.pop("group"))}
        return replace(next(iter(groups.values())), groups=groups)
    for entry in entries:
        entry.setdefault("attribute", entry.pop("label", None))
        entry["object"] = entry.pop("class", None) or entry.get("object") or None
    return Tag(**entries[0], ranked=tuple(Tag(**entry) for entry in entries))


_alive: weakref.WeakSet[Tagger] = weakref.WeakSet()


def _after_fork() -> None:
    """No other thread comes along: not OpenMP's, for which torch would wait for ever, nor one that held a lock."""
    for tagger in _alive:
        torch.set_num_threads(1)
        tagger.extractor.loading = threading.Lock()


os.register_at_fork(after_in_child=_after_fork)

"""SymNet as the paper writes it. It trains, and it is the reference that every fast path is tested against."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, replace
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from symnet_fast.errors import SymNetError, quoted
from symnet_fast.files import StrPath
from symnet_fast.formats.tensor_files import TensorFormat, fingerprint, under
from symnet_fast.model.acceptance import PRECISIONS
from symnet_fast.model.config import Architecture, BackboneRecord
from symnet_fast.model.layers import MLP, LinearTransform, Standardize, Transform
from symnet_fast.model.linear_head import LinearHead
from symnet_fast.model.novelty import Novelty
from symnet_fast.model.pairs import PairCalibration, PairTable
from symnet_fast.model.presets import GLOVE_DIM, find_preset
from symnet_fast.model.scores import attribute_log_probabilities, distance, scaled_rmd, text_logits
from symnet_fast.names import indices_of
from symnet_fast.options.choices import WORLDS, Kind

MODEL_FILE = TensorFormat("model", version=5)

# What only some models have, and no model of an earlier format.
_OPTIONAL_TENSORS = ("text_vectors", "text_weights", "group_thresholds", "trained_rows")
_OPTIONAL_PARTS = ("calibration", "novelty", "linear_attributes", "linear_objects")

Rows = Tensor | NDArray[np.floating]


class SymNet(nn.Module):
    """The model as a plain `torch.nn.Module`. It is the reference for every backend, and slower than a `Scorer`.

    Get one from `symnet_fast.train`, `symnet_fast.load` or `SymNet.from_preset`. Calling it runs `forward`.

    Attributes:
        attributes: The attributes' names, in index order.
        objects: The objects' names, in index order.
        feature_dim: The width F of the features that it takes.
        multi_attribute: Whether an image may have several attributes.
        groups: For a model of groups, each group's number of attributes.
        backbone: The record of what made its features, or None if that is not known.
        training_record: The settings, seed, backend, loss history and chosen epoch.
    """

    words: Tensor  # [A, E] attribute vectors
    seen_pairs: Tensor  # [A, O] pairs with a training image
    known_pairs: Tensor  # [A, O] pairs anywhere in the data set: the closed world
    pair_prior: Tensor  # [A, O] added to the pairs' log-probabilities
    gamma: Tensor  # [2, A] scales of d+ and d-
    unseen_bias: Tensor  # one for each of WORLDS
    text_vectors: Tensor | None  # [A + O, width] of the names, from the backbone's text tower
    text_weights: Tensor | None  # of their logits: the attributes' and the objects'
    group_thresholds: Tensor | None  # [1 + groups + 1, PRECISIONS]: for the whole tag, each group and the object
    trained_rows: Tensor | None  # sorted digests of the training rows' features and images
    calibration: PairCalibration | None
    novelty: Novelty | None
    linear_attributes: LinearHead | None  # its logits are added to the others
    linear_objects: LinearHead | None

    def __init__(
        self,
        attributes: Sequence[str],
        objects: Sequence[str],
        feature_dim: int,
        architecture: Architecture | None = None,
        words: Tensor | None = None,
        *,
        multi_attribute: bool = False,
        groups: Mapping[str, int] | None = None,
    ) -> None:
        super().__init__()
        self.attributes, self.objects, self.feature_dim = list(attributes), list(objects), feature_dim
        self.architecture = sizes = architecture or Architecture()
        self.multi_attribute = multi_attribute
        self.groups = dict(groups or {})  # each one's number of attributes, in their order
        self.columns: dict[str, Any] = {}  # the options that named the training table's columns
        self.training_record: dict[str, Any] = {}
        self.backbone: BackboneRecord | None = None
        # Empty if the backbone is pretrained. They are no buffers, so that training, folding and `to` pass them by.
        self.backbone_weights: dict[str, Tensor] = {}

        pairs = (len(attributes), len(objects))
        self.register_buffer("words", torch.eye(len(attributes)) if words is None else words.float().clone())
        self.register_buffer("seen_pairs", torch.ones(pairs, dtype=torch.bool))
        self.register_buffer("known_pairs", torch.ones(pairs, dtype=torch.bool))
        self.register_buffer("pair_prior", torch.zeros(pairs))
        self.register_buffer("gamma", torch.ones(2, len(attributes)))
        self.register_buffer("unseen_bias", torch.zeros(len(WORLDS)))
        self._add_optional_members()

        def transform() -> Transform | LinearTransform:
            if sizes.operator == "linear":
                return LinearTransform(sizes, len(attributes))
            return Transform(sizes, self.words.shape[1])

        self.standardize = Standardize(feature_dim, sizes.whitening)
        self.embedder = nn.Linear(feature_dim, sizes.embedding_dim)
        self.con, self.decon = transform(), transform()
        # These two read embeddings and keep the transforms meaningful in training.
        self.attribute_classifier = MLP(sizes.embedding_dim, sizes.classifier_dim, len(attributes))
        self.object_classifier = MLP(sizes.embedding_dim, sizes.classifier_dim, len(objects))
        # These read the features, and take part in scoring.
        self.object_head = MLP(feature_dim, sizes.classifier_dim, len(objects))
        self.attribute_head = MLP(feature_dim, sizes.classifier_dim, len(attributes)) if sizes.head_share else None

    @classmethod
    def from_preset(cls, name: str) -> "SymNet":
        """An untrained model at the shape of the benchmark `name`, in eval mode, with placeholder attributes."""
        preset = find_preset(name)
        return cls(
            [f"attribute_{i}" for i in range(preset.attributes)],
            [f"object_{i}" for i in range(preset.objects)],
            preset.feature_dim,
            preset.architecture,
            torch.randn(preset.attributes, GLOVE_DIM) if preset.uses_glove else None,
        ).eval()

    @property
    def kind(self) -> Kind:
        return "groups" if self.groups else "attributes" if self.multi_attribute else "pairs"

    @property
    def has_one_label(self) -> bool:
        """Such a model ranks pairs of an attribute, which is the label, and one object that has no name."""
        return self.kind == "pairs" and self.objects == [""]

    @property
    def label_heading(self) -> str | None:
        """Returns the heading that the user named for the attributes or the single labels, if any."""
        named = self.columns.get("attribute_column") or [
            self.columns.get("object_column") if self.has_one_label else None
        ]
        return named[0]

    @property
    def is_from_names(self) -> bool:
        return "from_names" in self.training_record

    @property
    def promises_precision(self) -> bool:
        """A student that learnt from no labels cannot know how often its tags are right, until it is calibrated."""
        record = self.training_record
        return "calibrated" in record or record.get("distilled", {}).get("labelled_photos") != 0

    @property
    def caution(self) -> float:
        """How far below the limit of novelty the thresholds begin to rise: halfway to the usual value.

        A model that does not record what is usual accepts by its thresholds alone.
        """
        if self.novelty is None or "usual" not in self.training_record:
            return 0.0
        return max(float(self.novelty.limit) / 2, 0.0)

    @property
    def pair_table(self) -> PairTable:
        return PairTable(self.seen_pairs, self.known_pairs, self.pair_prior, self.unseen_bias, self.calibration)

    def embed(self, features: Tensor) -> Tensor:
        """The embeddings f, [B, D], of `features [B, F]`."""
        return self.embedder(self._standardized(features))

    def couple(self, f: Tensor, attribute: Tensor) -> Tensor:
        """CoN, f · T+(a): adds to each of the embeddings `f [B, D]` its attribute, by index in `attribute [B]`."""
        return self.con.by(self.words, attribute)(f)

    def decouple(self, f: Tensor, attribute: Tensor) -> Tensor:
        """DecoN, f · T-(a): removes from each of `f [B, D]` its attribute, by index in `attribute [B]`."""
        return self.decon.by(self.words, attribute)(f)

    def moving_distances(self, f: Tensor) -> tuple[Tensor, Tensor]:
        """d+ and d- of Eq. 7, each [B, A], from both networks on every (image, attribute) row."""
        plus = distance(f[:, None], self.con.grid(f, self.words), self.architecture.distance)
        minus = distance(f[:, None], self.decon.grid(f, self.words), self.architecture.distance)
        return plus, minus

    def rmd(self, features: Tensor) -> Tensor:
        """The relative moving distance d- minus d+, [B, A], of `features [B, F]`. Positive means present."""
        plus, minus = self.moving_distances(self.embed(features))
        return minus - plus

    def object_logits(self, features: Tensor) -> Tensor:
        return self.object_head(self._standardized(features))

    def forward(self, features: Tensor) -> tuple[Tensor, Tensor]:
        """Log-probabilities of the attributes [B, A] and of the objects [B, O], from `features [B, F]`."""
        of_rmd, of_head = self.logit_scales()
        plus, minus = self.moving_distances(self.embed(features))
        logits = scaled_rmd(plus, minus, of_rmd[0], of_rmd[1])
        if self.attribute_head is not None:
            logits = logits + of_head * self.attribute_head(self._standardized(features))
        objects = self.object_logits(features)
        rows = torch.as_tensor(features).to(self.words)
        if (prior := self.text_prior()) is not None:
            logits, objects = logits + text_logits(rows, prior[0]), objects + text_logits(rows, prior[1])
        if self.linear_attributes is not None:
            logits = logits + self.linear_attributes(rows)
        if self.linear_objects is not None:
            objects = objects + self.linear_objects(rows)
        return self.normalised(logits), objects.log_softmax(dim=1)

    def normalised(self, attribute_logits: Tensor) -> Tensor:
        """Their log-probabilities."""
        scoring, group_sizes = self.architecture.attribute_scoring, list(self.groups.values())
        return attribute_log_probabilities(attribute_logits, scoring, group_sizes)

    def text_prior(self) -> tuple[Tensor, Tensor] | None:
        """The attributes' and the objects' text vectors, times their weights."""
        if self.text_vectors is None or self.text_weights is None:
            return None
        attributes, objects = self.text_vectors.split([len(self.attributes), len(self.objects)])
        return self.text_weights[0] * attributes, self.text_weights[1] * objects

    def logit_scales(self) -> tuple[Tensor, Tensor]:
        """Of d+ and d-, [2, A], and of the attribute head, [A]."""
        share = self.architecture.head_share
        return (1 - share) * self.gamma, share * self.gamma.mean(dim=0)

    def pair_scores(self, features: Tensor, world: str = "closed") -> Tensor:
        """For `features [B, F]`, probabilities over the pairs of the `world`, [B, A, O]: section 3.5, calibrated."""
        (attributes, objects), point = self(features), self.pair_table.point(world)
        scores = point.sharpness * (attributes[:, :, None] + objects[:, None, :] + point.bias)
        return scores.flatten(1).softmax(dim=1).view_as(scores)

    def pair_bias(self, world: str) -> Tensor:
        return self.pair_table.point(world).bias

    def candidates(self, world: str) -> Tensor:
        return self.pair_table.candidates(world)

    def pair_mask(self, pairs: Iterable[tuple[str, str]]) -> Tensor:
        """The [A, O] mask of `pairs`, (attribute, object) names in any case, for the scorer's `candidates`."""
        pairs = list(pairs)
        attribute = indices_of("attribute", [a for a, _ in pairs], self.attributes, f"it has {quoted(self.attributes)}")
        object_ = indices_of("object", [o for _, o in pairs], self.objects, f"it has {quoted(self.objects)}")
        mask = torch.zeros_like(self.known_pairs)
        mask[attribute, object_] = True
        return mask

    def save(self, path: StrPath) -> None:
        """Writes one safetensors file to `path`, atomically."""
        MODEL_FILE.write(path, self.stored_tensors(), self.header())

    def stored_tensors(self) -> dict[str, Tensor]:
        return self.state_dict() | {f"backbone/{name}": tensor for name, tensor in self.backbone_weights.items()}

    def fingerprint(self) -> str:
        return fingerprint(self.state_dict(), self.header())

    def header(self) -> dict[str, Any]:
        """Later keys are left out while they are empty, so that earlier models keep their fingerprints."""
        later = {"groups": self.groups, "columns": self.columns}
        return {
            "attributes": self.attributes,
            "objects": self.objects,
            "feature_dim": self.feature_dim,
            "architecture": asdict(self.architecture),
            "multi_attribute": self.multi_attribute,
            "training": self.training_record,
            "backbone": None if self.backbone is None else self.backbone.stored(),
        } | {key: value for key, value in later.items() if value}

    def __setstate__(self, state: dict[str, Any]) -> None:
        """The members that a pickle lacks stay empty."""
        super().__setstate__({"groups": {}, "columns": {}, "backbone_weights": {}} | state)
        self._add_optional_members()

    def _add_optional_members(self) -> None:
        for name in _OPTIONAL_TENSORS:
            self._buffers.setdefault(name, None)
        for name in _OPTIONAL_PARTS:
            self._modules.setdefault(name, None)

    def _load_from_state_dict(self, tensors: dict[str, Tensor], prefix: str, *rest: Any) -> None:
        tensors.setdefault(f"{prefix}pair_prior", torch.zeros_like(self.pair_prior))  # it is optional in files
        super()._load_from_state_dict(tensors, prefix, *rest)

    def _standardized(self, features: Tensor) -> Tensor:
        require_features(features, self.feature_dim)
        return self.standardize(torch.as_tensor(features, dtype=self.words.dtype))


def require_features(features: Rows, width: int, name: str = "features") -> None:
    if features.ndim != 2 or features.shape[1] != width:
        raise SymNetError(f"{name} must have shape [B, {width}] for this model, got {list(features.shape)}")
    if not (features.is_floating_point() if isinstance(features, Tensor) else features.dtype.kind == "f"):
        raise SymNetError(f"{name} must be floating point, got {features.dtype}")


def load_symnet(path: StrPath) -> SymNet:
    return assembled(*MODEL_FILE.read(path), path)


def assembled(tensors: dict[str, Tensor], header: dict[str, Any], path: StrPath) -> SymNet:
    try:
        _require_sizes(tensors, header)
        # The initial weights are thrown away, so drawing them must not disturb the caller's random numbers.
        with torch.random.fork_rng(devices=[]):
            architecture = Architecture(**header["architecture"])
            model = SymNet(
                header["attributes"],
                header["objects"],
                header["feature_dim"],
                replace(architecture, whitening=0.0),  # whose matrix may be far smaller than the features are wide
                tensors["words"],
                multi_attribute=header.get("multi_attribute", False),
                groups=header.get("groups"),
            )
        model.architecture = architecture
        _make_room(model, tensors)
        state = {name: tensor for name, tensor in tensors.items() if not name.startswith("backbone/")}
        model.to(tensors["words"].dtype).load_state_dict(state)
        model.training_record = header["training"]
        model.columns = header.get("columns", {})
        model.backbone = BackboneRecord(**header["backbone"]) if header.get("backbone") else None
        model.backbone_weights = under("backbone", tensors)
        if model.backbone_weights and not (model.backbone and model.backbone.own_architecture):
            raise ValueError("it names no architecture for its backbone's weights")
    except (IndexError, KeyError, RuntimeError, TypeError, ValueError) as error:
        raise SymNetError(f"{path} is damaged: its header and tensors do not make a model ({error})") from error
    if broken := [name for name, tensor in tensors.items() if not tensor.isfinite().all()]:
        raise SymNetError(f"{path} is damaged: {quoted(broken)} hold NaN or infinite values")
    return model.eval()


def _require_sizes(tensors: Mapping[str, Tensor], header: dict[str, Any]) -> None:
    """A header can ask for any amount of memory, so its sizes are held to the tensors before anything is built."""
    sizes, width = Architecture(**header["architecture"]), header["feature_dim"]
    attributes, embedding = len(header["attributes"]), sizes.embedding_dim
    shapes = {
        "seen_pairs": [attributes, len(header["objects"])],
        "words": [attributes, tensors["words"].shape[1]],
        "embedder.weight": [embedding, width],
        "object_head.hidden.weight": [sizes.classifier_dim, width],
        "object_classifier.hidden.weight": [sizes.classifier_dim, embedding],
    }
    if sizes.operator == "linear":
        shapes["con.matrices"] = [attributes, embedding, embedding]
    else:
        shapes["con.mlp.output.weight"] = [embedding, sizes.hidden_dim]
        if sizes.attention != "none":
            shapes["con.attention.output.weight"] = [embedding, sizes.attention_dim]
    if wrong := [name for name, shape in shapes.items() if list(tensors[name].shape) != shape]:
        raise ValueError(f"the header's sizes are not those of {quoted(wrong)}")


def _make_room(model: SymNet, tensors: Mapping[str, Tensor]) -> None:
    """Gives the model the optional members that the file has, in shapes that loading then checks."""
    attributes, objects, width = len(model.attributes), len(model.objects), model.feature_dim
    if model.groups and sum(model.groups.values()) != attributes:
        raise ValueError("its groups do not add up to its attributes")
    if power := model.architecture.whitening:
        model.standardize = Standardize(width, power, min(*tensors["standardize.whitening"].shape, width))
    if "text_vectors" in tensors:
        model.text_vectors = torch.empty(attributes + objects, min(tensors["text_vectors"].shape[1], width))
        model.text_weights = torch.empty(2)
    if "group_thresholds" in tensors:
        model.group_thresholds = torch.empty(len(model.groups) + 2, len(PRECISIONS))
    if "trained_rows" in tensors:
        model.trained_rows = torch.empty(len(tensors["trained_rows"]), dtype=torch.int64)
    if "calibration.sharpness" in tensors:
        model.calibration = PairCalibration(attributes, objects)
    if "linear_attributes.weight" in tensors:
        model.linear_attributes = LinearHead(attributes, width)
    if "linear_objects.weight" in tensors:
        model.linear_objects = LinearHead(objects, width)
    if "novelty.prototypes" in tensors:
        prototypes, columns = tensors["novelty.prototypes"].shape
        model.novelty = Novelty(prototypes, min(columns, width), width)

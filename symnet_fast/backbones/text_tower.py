"""What the text tower of a backbone such as SigLIP or CLIP knows of the attributes' and objects' names."""

from collections.abc import Sequence
from contextlib import suppress

import torch
from torch import Tensor
from torch.nn import functional as F

from symnet_fast.backbones.pretrained import load_text_model, loading
from symnet_fast.cache import writable_cache_folder
from symnet_fast.errors import SymNetError, log
from symnet_fast.formats.tensor_files import TensorFormat
from symnet_fast.model.config import BackboneRecord
from symnet_fast.names import words_of

# A caption costs a third as much as a photo, so a large vocabulary is not read in every combination.
_USUAL_CAPTIONS, _LEAST_PARTNERS = 1024, 4
_CAPTIONS_AT_ONCE = 16

_CACHED_VECTORS = TensorFormat("text vectors", version=1)


def require_text_tower(record: BackboneRecord) -> None:
    if not record.has_text_tower:
        raise SymNetError(
            f"`names` needs a backbone that reads text too, such as accurate, and whole photos; {record} does not serve"
        )


def cached_name_vectors(
    record: BackboneRecord, attributes: Sequence[str], objects: Sequence[str], device: torch.device, cache: bool
) -> Tensor:
    """Users train again after each round of labels, and the captions would take most of that time."""
    file_name = record.cache_key(names=[list(attributes), list(objects)])
    if cache:
        with suppress(OSError, SymNetError):
            return _CACHED_VECTORS.read(writable_cache_folder("names") / file_name)[0]["vectors"]
    vectors = name_vectors(record.name, attributes, objects, device)
    if cache:
        with suppress(OSError, SymNetError):
            _CACHED_VECTORS.write(writable_cache_folder("names") / file_name, {"vectors": vectors}, {})
    return vectors


def name_vectors(backbone: str, attributes: Sequence[str], objects: Sequence[str], device: torch.device) -> Tensor:
    """[A + O, width]. Their products with a unit image vector are logits, and a pair's is the sum of its two names'.

    They are the least-squares fit to the vectors of the pairs' captions. On validation data that sum is more accurate
    than the captions themselves, and it lets the fused kernels rank the pairs.
    """
    pairs = sampled_pairs(len(attributes), len(objects))
    log.info(f"Reading {len(pairs):,} captions with the text tower of {backbone}.")
    captions = caption_vectors(backbone, [(attributes[a], objects[o]) for a, o in pairs.tolist()], device).double()
    names = F.one_hot(pairs + torch.tensor([0, len(attributes)]), len(attributes) + len(objects)).sum(dim=1).double()
    vectors = torch.linalg.lstsq(names.T @ names, names.T @ captions, rcond=1e-10, driver="gelsd").solution
    return torch.cat([part - part.mean(dim=0) for part in vectors.split([len(attributes), len(objects)])]).float()


def sampled_pairs(attributes: int, objects: int) -> Tensor:
    """[N, 2]. Each name on the longer side meets a run of the others, and overlapping runs tie all names together."""
    longer, shorter = max(attributes, objects), min(attributes, objects)
    partners = min(shorter, max(_LEAST_PARTNERS, _USUAL_CAPTIONS // longer))
    own, step = torch.cartesian_prod(torch.arange(longer), torch.arange(partners)).T
    pairs = torch.stack([own, (own + step) % shorter], dim=1)
    return pairs if attributes >= objects else pairs.flip(1)


@torch.no_grad()
def caption_vectors(backbone: str, pairs: Sequence[tuple[str, str]], device: torch.device) -> Tensor:
    """[N, width], whose products with a unit image vector are the backbone's own logits, but for a constant."""
    captions = [f"a photo of {' '.join(words_of(f'{a} {o}'))}.".lower() for a, o in pairs]
    with loading("text tower", backbone, example="google/siglip-base-patch16-224"):
        tokenizer, network = load_text_model(backbone)
        network.vision_model = None
        network.to(device, torch.float32)
        length, vectors = network.config.text_config.max_position_embeddings, []
        for start in range(0, len(captions), _CAPTIONS_AT_ONCE):
            # SigLIP reads its result from the last place, and was trained with every place filled.
            some = captions[start : start + _CAPTIONS_AT_ONCE]
            tokens = tokenizer(some, padding="max_length", max_length=length, truncation=True, return_tensors="pt")
            vectors.append(network.get_text_features(**tokens.to(device)).pooler_output)
        return (F.normalize(torch.cat(vectors), dim=1) * network.logit_scale.exp()).cpu()

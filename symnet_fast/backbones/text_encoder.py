"""Attribute vectors from a text encoder, loaded by hub name or from a folder through transformers."""

from collections.abc import Sequence

import numpy as np
import torch
from numpy.typing import NDArray

from symnet_fast.backbones.pretrained import load_text_model, loading
from symnet_fast.errors import quoted, warn
from symnet_fast.names import words_of


@torch.no_grad()
def encode_names(name: str, attributes: Sequence[str]) -> NDArray[np.float32]:
    """The mean of each name's token vectors, which is how sentence encoders are trained to be read."""
    with loading("text encoder", name, example="sentence-transformers/all-MiniLM-L6-v2"):
        tokenizer, network = load_text_model(name)
        tokens = {each: tokenizer(" ".join(words_of(each)) or each, return_tensors="pt") for each in attributes}
        vectors = [network.float()(**tokens[each]).last_hidden_state[0].mean(dim=0) for each in attributes]
    unknown = [each for each in attributes if tokenizer.unk_token_id in tokens[each].input_ids[0].tolist()]
    if unknown:
        warn(f"the text encoder {name!r} does not know every word of the attributes {quoted(unknown, most=50)}")
    return torch.stack(vectors).numpy()

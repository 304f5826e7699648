"""CTranslate2 scores a text with a one-layer model that is made here, as it does on the CPU.

Moving an array to the GPU would need no model, but only a model makes it open cuBLAS.
"""

from __future__ import annotations

import importlib
import sys
import tempfile
from functools import lru_cache, partial
from typing import TYPE_CHECKING, Any

import ctranslate2
import numpy

from .common import check_device, check_values, on_each_gpu
from .unsupported import Unsupported

if TYPE_CHECKING:
    from .common import Checks

WIDTH = 16
TOKENS = ["<unk>", "<s>", "</s>", *map(str, range(WIDTH - 3))]


def checks(plan: dict[str, Any]) -> Checks:
    count = ctranslate2.get_cuda_device_count
    return on_each_gpu("ctranslate2", "model", plan["gpus"], count, partial(compare, "cuda"))


def compare(device: str, ordinal: int) -> None:
    check_values(score(device, ordinal), score("cpu", 0))


def score(device: str, ordinal: int) -> Any:
    generator = ctranslate2.Generator(model(), device, device_index=ordinal, compute_type="float32")
    check_device((generator.device, generator.device_index), (device, [ordinal]))
    return generator.score_batch([TOKENS[3:]])[0].log_probs


@lru_cache(maxsize=None)
def model() -> str:
    try:
        return write_model()
    except (AttributeError, TypeError, ValueError) as error:  # How a spec rejects its weights.
        raise Unsupported(f"this release does not take the probe's model ({error})") from error


def write_model() -> str:
    # The specs would import torch, whose cuBLAS a program that only runs models does not get.
    sys.modules.setdefault("torch", None)  # type: ignore[arg-type]
    specs = importlib.import_module("ctranslate2.specs")
    spec = specs.TransformerDecoderModelSpec.from_config(1, 2)  # Layers and heads.
    decoder, layer = spec.decoder, spec.decoder.layer[0]
    random = numpy.random.RandomState(0)

    def weights(rows: int) -> Any:
        return (random.randint(-4, 5, (rows, WIDTH)) / 16).astype("float32")

    joined, output = layer.self_attention.linear
    joined.weight = weights(3 * WIDTH)  # Queries, keys and values.
    for part in (decoder.embeddings, output, layer.ffn.linear_0, layer.ffn.linear_1):
        part.weight = weights(WIDTH)
    decoder.projection.weight = weights(len(TOKENS))
    for norm in (layer.self_attention.layer_norm, layer.ffn.layer_norm, decoder.layer_norm):
        norm.gamma, norm.beta = weights(2) + 1
    spec.register_vocabulary(TOKENS)
    spec.validate()
    folder = tempfile.mkdtemp(dir=".")
    spec.save(folder)
    return folder

"""The benchmark's models, built from their configurations and a seed, so that nothing is downloaded."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

WEIGHT_SEED, INPUT_SEED = 0, 1
TOKENS = 128
CALIBRATION_BATCH = 8


class LastHiddenState(nn.Module):
    """Gives a Transformers model one tensor in and one tensor out."""

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, x: Tensor) -> Tensor:
        state: Tensor = self.model(x).last_hidden_state
        return state


@dataclass(frozen=True)
class Model:
    module: nn.Module
    input_name: str
    output_name: str
    draw_input: Callable[[int], Tensor]  # given the batch size


# The libraries are imported where they are used: each takes seconds, and a process needs only one.
def classifier(name: str) -> Model:
    import torchvision

    module = torchvision.models.get_model(name)
    return Model(module, "image", "logits", lambda batch: torch.randn(batch, 3, 224, 224))


def text_model(module: nn.Module, vocabulary: int) -> Model:
    return Model(
        LastHiddenState(module),
        "input_ids",
        "last_hidden_state",
        lambda batch: torch.randint(vocabulary, (batch, TOKENS)),
    )


def bert(layers: int, width: int) -> Model:
    from transformers import BertConfig, BertModel

    config = BertConfig(num_hidden_layers=layers, hidden_size=width, intermediate_size=4 * width)
    module = BertModel(config, add_pooling_layer=False)
    return text_model(module, config.vocab_size)


def gpt2() -> Model:
    from transformers import GPT2Config, GPT2Model

    config = GPT2Config(use_cache=False)
    module = GPT2Model(config)
    return text_model(module, config.vocab_size)


def whisper_encoder() -> Model:
    from transformers import WhisperConfig
    from transformers.models.whisper.modeling_whisper import WhisperEncoder

    config = WhisperConfig(d_model=512, encoder_layers=6, encoder_attention_heads=8, encoder_ffn_dim=2048)
    return Model(
        LastHiddenState(WhisperEncoder(config)),
        "input_features",
        "last_hidden_state",
        lambda batch: torch.randn(batch, config.num_mel_bins, 3000),
    )


BUILDERS: dict[str, Callable[[], Model]] = {
    "resnet50": lambda: classifier("resnet50"),
    "efficientnet_b0": lambda: classifier("efficientnet_b0"),
    "vit_b16": lambda: classifier("vit_b_16"),
    "bert": lambda: bert(layers=12, width=768),
    "minilm": lambda: bert(layers=6, width=384),
    "gpt2": gpt2,
    "whisper_encoder": whisper_encoder,
}


def add_noise(module: nn.Module) -> None:
    """Fresh biases, norm scales and ViT's head are all zeros or all ones, which would hide faults."""
    for parameter in module.parameters():
        if parameter.min() == parameter.max():
            parameter.add_(torch.randn_like(parameter), alpha=0.1 if parameter.ndim == 1 else 0.02)


def calibrate_batch_norms(model: Model) -> None:
    """A fresh batch norm does nothing: give each the statistics of a batch."""
    norms = [module for module in model.module.modules() if isinstance(module, nn.BatchNorm2d)]
    if not norms:
        return
    for norm in norms:
        norm.momentum = 1.0
        norm.train()
    model.module(model.draw_input(CALIBRATION_BATCH))
    model.module.eval()


def build(name: str, batch: int) -> tuple[Model, Tensor]:
    """Returns a model in fp32 on the CPU, and its input. Every call gives the same ones."""
    torch.manual_seed(WEIGHT_SEED)
    model = BUILDERS[name]()
    model.module.eval()
    with torch.no_grad():
        add_noise(model.module)
        calibrate_batch_norms(model)
    torch.manual_seed(INPUT_SEED)
    return model, model.draw_input(batch)


def save(path: Path, name: str, tensor: Tensor) -> None:
    """Writes an .npz file of one tensor."""
    arrays: dict[str, Any] = {name: tensor.cpu().numpy()}
    np.savez(path, **arrays)

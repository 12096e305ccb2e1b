"""The benchmark's models, built from their configurations and a seed, so that nothing is downloaded."""

from argparse import ArgumentTypeError
from collections.abc import Callable
from dataclasses import dataclass
from inspect import signature
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

WEIGHT_SEED, INPUT_SEED = 0, 1
TOKENS = 128
AUDIO_SAMPLES = 80_000  # five seconds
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


class UNet(nn.Module):
    """The original's five levels, with padded convolutions, batch norms and bilinear upsampling."""

    def __init__(self, widths: tuple[int, ...] = (32, 64, 128, 256, 512), classes: int = 2) -> None:
        super().__init__()

        def block(inputs: int, outputs: int) -> nn.Module:
            layers: list[nn.Module] = []
            for width in (inputs, outputs):
                layers += [nn.Conv2d(width, outputs, 3, padding=1), nn.BatchNorm2d(outputs), nn.ReLU()]
            return nn.Sequential(*layers)

        self.down = nn.ModuleList(block(*pair) for pair in pairwise((3, *widths)))
        self.up = nn.ModuleList(block(wide + narrow, narrow) for wide, narrow in pairwise(widths[::-1]))
        self.head = nn.Conv2d(widths[0], classes, 1)

    def forward(self, x: Tensor) -> Tensor:
        skips = [self.down[0](x)]
        for block in self.down[1:]:
            skips.append(block(nn.functional.max_pool2d(skips[-1], 2)))
        x = skips.pop()
        for block in self.up:
            larger = nn.functional.interpolate(x, scale_factor=2, mode="bilinear")
            x = block(torch.cat([skips.pop(), larger], dim=1))
        logits: Tensor = self.head(x)
        return logits


def unet() -> Model:
    return Model(UNet(), "image", "logits", lambda batch: torch.randn(batch, 3, 512, 512))


def from_timm(name: str) -> Model:
    import timm

    module = timm.create_model(name)
    size = module.pretrained_cfg["input_size"]
    return Model(module, "image", "logits", lambda batch: torch.randn(batch, *size))


def from_transformers(name: str) -> Model:
    """In its default configuration; of an encoder and a decoder, the encoder."""
    from transformers import AutoConfig, AutoModel

    config = AutoConfig.for_model(name)
    config.use_cache = False
    module = AutoModel.from_config(config, dtype=torch.float32)
    if getattr(config, "is_encoder_decoder", False):
        module = module.get_encoder()
    kind = next(iter(signature(module.forward).parameters))
    if kind == "input_ids":
        return text_model(module, config.vocab_size)
    if kind == "pixel_values":
        side = getattr(config, "image_size", None) or 224
        size = [getattr(config, "num_channels", 3), *([side, side] if isinstance(side, int) else side)]
    elif kind == "input_values":
        size = [AUDIO_SAMPLES]
    else:
        raise ValueError(f"its input is {kind}, not tokens, a picture or sound")
    return Model(LastHiddenState(module), kind, "last_hidden_state", lambda batch: torch.randn(batch, *size))


LIBRARIES = {"timm": from_timm, "transformers": from_transformers}
BUILDERS: dict[str, Callable[[], Model]] = {
    "resnet50": lambda: classifier("resnet50"),
    "efficientnet_b0": lambda: classifier("efficientnet_b0"),
    "vit_b16": lambda: classifier("vit_b_16"),
    "bert": lambda: bert(layers=12, width=768),
    "minilm": lambda: bert(layers=6, width=384),
    "gpt2": gpt2,
    "whisper_encoder": whisper_encoder,
    "unet": unet,
}
SEVEN = [name for name in BUILDERS if name != "unet"]


def known_name(name: str) -> str:
    """The type of an argument that is one of BUILDERS, or such as timm.convnext_tiny."""
    if name not in BUILDERS and name.partition(".")[0] not in LIBRARIES:
        raise ArgumentTypeError(f"give one of {', '.join(BUILDERS)}, timm.NAME or transformers.NAME")
    return name


def construct(name: str) -> Model:
    library, _, architecture = name.partition(".")
    return LIBRARIES[library](architecture) if architecture else BUILDERS[name]()


def add_noise(module: nn.Module) -> None:
    """Fresh biases, norm scales and ViT's head are all zeros or all ones, which would hide faults."""
    for parameter in module.parameters():
        if parameter.is_floating_point() and parameter.numel() and parameter.min() == parameter.max():
            parameter.add_(torch.randn_like(parameter), alpha=0.1 if parameter.ndim == 1 else 0.02)


def calibrate_batch_norms(model: Model) -> None:
    """A fresh batch norm does nothing: give each the statistics of a batch."""
    norms = [
        module for module in model.module.modules() if isinstance(module, nn.BatchNorm1d | nn.BatchNorm2d)
    ]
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
    model = construct(name)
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

"""Exports a pretrained model from PyTorch, with dynamic axes: export.py NAME REPOSITORY FILE."""

import logging
import sys
import warnings

import torch
import transformers


class Function(torch.nn.Module):
    def __init__(self, model, function):
        super().__init__()
        self.model, self.function = model, function

    def forward(self, inputs):
        return self.function(*inputs)


def save(path, model, function, inputs, outputs):
    """`inputs` maps each name to an example and the names of its free axes."""
    examples = [example for example, _ in inputs.values()]
    program = torch.onnx.export(
        Function(model, function).eval(),
        (examples,),
        input_names=list(inputs),
        output_names=outputs,
        dynamic_shapes=([axes for _, axes in inputs.values()],),
        verbose=False,
    )
    program.save(path, external_data=False)


def cache_names(prefix, layers):
    return [f"{prefix}.{layer}.{part}" for layer in range(layers) for part in ("key", "value")]


def cache_inputs(layers, heads):
    return {
        name: (torch.randn(2, heads, 5, 64), {0: "batch", 2: "past"}) for name in cache_names("past", layers)
    }


def cache_of(tensors):
    cache = transformers.DynamicCache()
    for layer in range(len(tensors) // 2):
        cache.update(tensors[2 * layer], tensors[2 * layer + 1], layer)
    return cache


def tensors_of(cache):
    return [tensor for layer in cache.layers for tensor in (layer.keys, layer.values)]


def token_input():
    return torch.randint(1000, (2, 3)), {0: "batch", 1: "length"}


def whisper_encoder(repository, path):
    model = transformers.WhisperForConditionalGeneration.from_pretrained(repository).get_encoder()
    inputs = {"input_features": (torch.randn(2, 80, 3000), {0: "batch"})}
    save(path, model, lambda features: model(features).last_hidden_state, inputs, ["last_hidden_state"])


def whisper_decoder(repository, path):
    model = transformers.WhisperForConditionalGeneration.from_pretrained(repository)
    layers, heads = model.config.decoder_layers, model.config.decoder_attention_heads

    def step(tokens, heard, *past):
        cache = transformers.EncoderDecoderCache(cache_of(past), transformers.DynamicCache())
        result = model(decoder_input_ids=tokens, encoder_outputs=(heard,), past_key_values=cache)
        return result.logits, *tensors_of(cache.self_attention_cache)

    inputs = {
        "input_ids": token_input(),
        "encoder_hidden_states": (torch.randn(2, 1500, model.config.d_model), {0: "batch"}),
        **cache_inputs(layers, heads),
    }
    save(path, model, step, inputs, ["logits", *cache_names("present", layers)])


def gpt2(repository, path):
    model = transformers.GPT2LMHeadModel.from_pretrained(repository)
    layers, heads = model.config.n_layer, model.config.n_head

    def step(tokens, mask, *past):
        cache = cache_of(past)
        return model(tokens, attention_mask=mask, past_key_values=cache).logits, *tensors_of(cache)

    inputs = {
        "input_ids": token_input(),
        "attention_mask": (torch.ones(2, 8, dtype=torch.int64), {0: "batch", 1: "total"}),
        **cache_inputs(layers, heads),
    }
    save(path, model, step, inputs, ["logits", *cache_names("present", layers)])


def detr(repository, path):
    model = transformers.DetrForObjectDetection.from_pretrained(repository)

    def detect(pixels, mask):
        result = model(pixels, mask)
        return result.logits, result.pred_boxes

    inputs = {
        "pixel_values": (torch.randn(2, 3, 160, 224), {0: "batch", 2: "height", 3: "width"}),
        "pixel_mask": (torch.ones(2, 160, 224, dtype=torch.int64), {0: "batch", 1: "height", 2: "width"}),
    }
    save(path, model, detect, inputs, ["logits", "pred_boxes"])


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    exporters = {each.__name__: each for each in (whisper_encoder, whisper_decoder, gpt2, detr)}
    exporters[sys.argv[1]](*sys.argv[2:])

"""How each kind of model is used. Each function calls `run` at several shapes, feeding back any state."""

import json

import numpy as np
from tokenizers import Tokenizer

from . import samples


def _tokens(folder):
    (encoding,) = Tokenizer.from_file(str(folder / "tokenizer.json")).encode_batch([samples.TEXT])
    return encoding.ids[: sum(encoding.attention_mask)]


def _json(folder, name):
    return json.loads((folder / f"{name}.json").read_text(encoding="utf-8"))


def sentences(folder, batch, length):
    """MiniLM's inputs. The first row is full, and the rest ever more padded."""
    start, *words, end = _tokens(folder)
    tokens = np.zeros((batch, length), np.int64)
    for row in range(batch):
        count = (length - 2) * (batch - row) // batch
        tokens[row, : count + 2] = [start, *np.resize(np.roll(words, -7 * row), count), end]
    mask = (tokens != 0).astype(np.int64)
    return {"input_ids": tokens, "attention_mask": mask, "token_type_ids": np.zeros_like(tokens)}


def embed(run, folder):
    """The first shape comes again, after others have had the model's memory."""
    for batch, length in [(1, 9), (3, 37), (2, 64), (1, 9)]:
        run(sentences(folder, batch, length))


def embed_briefly(run, folder):
    for batch, length in [(1, 5), (1, 9), (2, 6), (1, 13), (3, 4), (1, 7), (2, 8)]:
        run(sentences(folder, batch, length))


def detect_voice(run, _):
    for rate, batch in [(16000, 1), (8000, 1), (16000, 3)]:
        chunk, context = rate * 32 // 1000, rate * 4 // 1000
        sound = np.stack([samples.speech(rate, 0.5, row) for row in range(batch)])
        state = np.zeros((2, batch, 128), np.float32)
        for start in range(context, sound.shape[1] - chunk, chunk):
            heard = sound[:, start - context : start + chunk]
            state = run({"input": heard, "state": state, "sr": np.array(rate, np.int64)})["stateN"]


def detect_text(run, _):
    for batch, height, width in [(1, 96, 256), (2, 160, 128)]:
        run({"x": np.stack([samples.page(height, width, 20, row) for row in range(batch)])})


def recognise_text(run, _):
    for batch, width in [(1, 320), (2, 173), (1, 48)]:
        run({"x": np.stack([samples.page(48, width, 32, row) for row in range(batch)])})


def speak_piper(run, folder):
    ids = _json(folder, "config")["phoneme_id_map"]
    for phonemes in samples.PHONEMES:
        tokens = np.array([ids[each] for each in "_".join(f"^{phonemes}$")], np.int64).T
        noiseless = np.array([0, 1, 0], np.float32)
        run({"input": tokens, "input_lengths": np.array([tokens.size], np.int64), "scales": noiseless})


def speak_kokoro(run, folder):
    ids = _json(folder, "tokenizer")["model"]["vocab"]
    style = 0.1 * np.random.default_rng(0).standard_normal((1, 256), np.float32)
    for phonemes in samples.PHONEMES:
        tokens = np.array([[ids[each] for each in f"${phonemes}$"]], np.int64)
        run({"input_ids": tokens, "style": style, "speed": np.array([1.5], np.float32)})


def encode_speech(run, _):
    for batch in (1, 2):
        run(
            {
                "input_features": np.stack(
                    [samples.log_mel(samples.speech(16000, 4, row)) for row in range(batch)]
                )
            }
        )


def _decode(run, tokens, prompt, layers, heads, other_inputs):
    """The prompt on an empty cache, and then a token at a time. The tokens are given, so that a near tie
    cannot send two runtimes different ways."""
    empty = np.zeros((len(tokens), heads, 0, 64), np.float32)
    cache = {f"past.{layer}.{part}": empty for layer in range(layers) for part in ("key", "value")}
    start = 0
    for end in range(prompt, tokens.shape[1] + 1):
        outputs = run({"input_ids": tokens[:, start:end], **cache, **other_inputs(end)})
        cache, start = {name: outputs[name.replace("past", "present")] for name in cache}, end


def _transcribe(run, batch):
    start_english, words = [50258, 50259, 50359, 50363], [440, 1847, 391]
    tokens = np.tile(np.array(start_english + words, np.int64), (batch, 1))
    heard = np.random.default_rng(batch).standard_normal((batch, 1500, 384), np.float32)
    _decode(run, tokens, len(start_english), 4, 6, lambda _: {"encoder_hidden_states": heard})


def transcribe(run, _):
    for batch in (1, 2):
        _transcribe(run, batch)


def _continue(run, words, batch, prompt):
    tokens = np.array([words[7 * row :][: prompt + 3] for row in range(batch)], np.int64)
    mask = np.ones_like(tokens)
    mask[1:, 2:4] = 0
    _decode(run, tokens, prompt, 12, 12, lambda end: {"attention_mask": mask[:, :end]})


def continue_text(run, folder):
    for batch, prompt in [(1, 11), (2, 6)]:
        _continue(run, _tokens(folder), batch, prompt)


def detect_objects(run, _):
    for batch, height, width in [(1, 224, 320), (2, 170, 203)]:
        pixels = 2 * np.stack([samples.street(height, width, row) for row in range(batch)])
        mask = np.ones((batch, height, width), np.int64)
        mask[1:, :, -50:] = 0
        run({"pixel_values": pixels * mask[:, None].astype(np.float32), "pixel_mask": mask})

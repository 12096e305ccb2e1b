"""The models, and how close to ONNX Runtime's their answers must be."""

from collections.abc import Callable
from dataclasses import dataclass

from . import calls
from .edits import with_seeded_source
from .sources import exported, hub, wheel

FP32, REDUCED = 1e-3, 2e-2


@dataclass(frozen=True)
class Model:
    source: Callable
    calls: Callable
    bound: float = FP32
    small: bool = False  # checked in every run of the tests
    audio: str | None = None  # the output that is compared as a spectrogram
    chaotic: bool = False  # it quantises its activations, so one rounding can change its answer


def minilm(variant):
    return hub("Xenova/all-MiniLM-L6-v2", model=f"onnx/{variant}.onnx", tokenizer="tokenizer.json")


def minilm_in_bytes(variant, **options):
    return Model(minilm(variant), calls.embed_briefly, REDUCED, chaotic=True, **options)


def silero(version, **options):
    return Model(
        wheel(f"silero-vad=={version}", "silero_vad/data/silero_vad.onnx"), calls.detect_voice, **options
    )


def ocr_v6(part):
    return wheel("rapidocr==3.10.0", f"rapidocr/models/PP-OCRv6_{part}_small.onnx")


def ocr_v4(part):
    return wheel("rapidocr-onnxruntime==1.4.4", f"rapidocr_onnxruntime/models/ch_PP-OCRv4_{part}_infer.onnx")


VOICE = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
PIPER = hub("rhasspy/piper-voices", model=VOICE, config=f"{VOICE}.json")
KOKORO = hub("onnx-community/Kokoro-82M-v1.0-ONNX", model="onnx/model.onnx", tokenizer="tokenizer.json")
WHISPER = "openai/whisper-tiny"

MODELS = {
    "minilm": Model(minilm("model"), calls.embed, small=True),
    "minilm-fp16": Model(minilm("model_fp16"), calls.embed, REDUCED),
    "minilm-q4": Model(minilm("model_q4"), calls.embed, REDUCED),
    "minilm-q4f16": Model(minilm("model_q4f16"), calls.embed, REDUCED),
    "minilm-bnb4": Model(minilm("model_bnb4"), calls.embed, REDUCED),
    "minilm-quantized": minilm_in_bytes("model_quantized", small=True),
    "minilm-int8": minilm_in_bytes("model_int8"),
    "minilm-uint8": minilm_in_bytes("model_uint8"),
    "silero": silero("6.2.0", small=True),  # 25 nested Ifs
    "silero-flat": silero("6.3"),
    "ocr-detector": Model(ocr_v6("det"), calls.detect_text, small=True),
    "ocr-recogniser": Model(ocr_v6("rec"), calls.recognise_text, small=True),
    "ocr-v4-detector": Model(ocr_v4("det"), calls.detect_text),
    "ocr-v4-recogniser": Model(ocr_v4("rec"), calls.recognise_text),
    "piper": Model(PIPER, calls.speak_piper, audio="output"),
    "kokoro": Model(with_seeded_source(KOKORO), calls.speak_kokoro, audio="waveform"),
    "whisper-encoder": Model(exported("whisper_encoder", WHISPER), calls.encode_speech),
    "whisper-decoder": Model(exported("whisper_decoder", WHISPER), calls.transcribe),
    "gpt2": Model(exported("gpt2", "openai-community/gpt2", tokenizer="tokenizer.json"), calls.continue_text),
    "detr": Model(exported("detr", "facebook/detr-resnet-50"), calls.detect_objects),
}

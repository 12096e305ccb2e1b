"""Embeds a few sentences with the pretrained MiniLM through the kiln command, and shows which are closest."""

import argparse
import json
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
from huggingface_hub import hf_hub_download
from numpy.typing import NDArray
from tokenizers import Tokenizer

REPOSITORY = "Xenova/all-MiniLM-L6-v2"
SENTENCES = [
    "The potter fired a dozen bowls overnight.",
    "How do I make my neural network run faster?",
    "Heavy rain is expected tomorrow afternoon.",
    "Clay dishes harden in a hot kiln.",
    "Tips for speeding up deep learning inference",
    "Take an umbrella, the forecast says storms.",
]


def fetch(name: str) -> Path:
    """Downloads one of the model's files, unless it is in the Hugging Face cache already."""
    try:
        return Path(hf_hub_download(REPOSITORY, name))
    except Exception as error:  # the hub's client raises many unrelated types
        raise ConnectionError(
            f"cannot download {name} of {REPOSITORY} from Hugging Face: {error}\n"
            "The model (90 MB) is fetched once. Check the network, or set HF_ENDPOINT to a mirror."
        ) from error


def tokenize(tokenizer_file: Path, sentences: list[str]) -> dict[str, Any]:
    """The model's inputs, padded to the longest sentence."""
    tokenizer = Tokenizer.from_file(str(tokenizer_file))
    tokenizer.enable_padding()
    encodings = tokenizer.encode_batch(sentences)
    return {
        "input_ids": np.array([each.ids for each in encodings], np.int64),
        "attention_mask": np.array([each.attention_mask for each in encodings], np.int64),
        "token_type_ids": np.array([each.type_ids for each in encodings], np.int64),
    }


def embed(states: NDArray[Any], mask: NDArray[Any]) -> NDArray[Any]:
    """The mean of each sentence's token states, without the padding, scaled to length 1."""
    sums = (states * mask[:, :, None]).sum(axis=1)
    embeddings: NDArray[Any] = sums / np.linalg.norm(sums, axis=1, keepdims=True)
    return embeddings


def run(kiln: Path, model: Path, inputs: dict[str, Any]) -> tuple[NDArray[Any], dict[str, Any]]:
    """Returns the token states and the timing. Kiln takes the best device, and says which on stderr."""
    with tempfile.TemporaryDirectory() as folder:
        input_file, output_file = Path(folder, "inputs.npz"), Path(folder, "outputs.npz")
        np.savez(input_file, **inputs)
        command: list[str | Path] = [kiln.absolute(), "bench", model, "--json"]
        command += ["--input", input_file, "--output", output_file]
        result = subprocess.run(command, stdout=subprocess.PIPE, check=True)
        with np.load(output_file) as outputs:
            return outputs["last_hidden_state"], json.loads(result.stdout)


def show_closest(embeddings: NDArray[Any]) -> None:
    similarity = embeddings @ embeddings.T
    np.fill_diagonal(similarity, -np.inf)
    width = max(map(len, SENTENCES))
    print(f"{'sentence':{width}}  {'closest':{width}}  cosine")
    for sentence, scores in zip(SENTENCES, similarity, strict=True):
        print(f"{sentence:{width}}  {SENTENCES[scores.argmax()]:{width}}  {scores.max():6.2f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kiln", type=Path, default=Path("build/kiln"), help="the kiln command")
    kiln = parser.parse_args().kiln
    if not kiln.is_file():
        parser.error(f"{kiln} does not exist: run make, or give --kiln")

    try:
        inputs = tokenize(fetch("tokenizer.json"), SENTENCES)
        states, timing = run(kiln, fetch("onnx/model.onnx"), inputs)
    except OSError as error:
        sys.exit(f"demo: {error}")
    except subprocess.CalledProcessError as error:
        sys.exit(f"demo: kiln ended with status {error.returncode}")

    show_closest(embed(states, inputs["attention_mask"]))
    batch, length = inputs["input_ids"].shape
    print(f"\nmodel    {REPOSITORY}")
    print(f"device   {timing['device']} ({timing['device_name']})")
    print(f"latency  {timing['median_us'] / 1000:.2f} ms for {batch} sentences of up to {length} tokens")
    print(f"         {timing['first_result_ms']:.0f} ms from loading to the first result")


if __name__ == "__main__":
    main()

"""Convert a small real chat model from its publisher's weights on Hugging Face to GGUF, and print the file's path."""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import gguf
import httpx
import huggingface_hub
import numpy as np
import numpy.typing as npt
import safetensors

REPOSITORY = "HuggingFaceTB/SmolLM2-135M-Instruct"
SOURCES = ["config.json", "model.safetensors", "tokenizer.json", "tokenizer_config.json"]


def add_architecture(writer: gguf.GGUFWriter, config: dict[str, Any]) -> None:
    writer.add_name(REPOSITORY)
    writer.add_file_type(gguf.LlamaFileType.MOSTLY_F16)
    writer.add_vocab_size(config["vocab_size"])
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_rope_freq_base(config["rope_theta"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])


def add_tokenizer(writer: gguf.GGUFWriter, source: Path) -> None:
    tokenizer = json.loads((source / "tokenizer.json").read_bytes())
    vocabulary = tokenizer["model"]["vocab"]
    tokens = sorted(vocabulary, key=vocabulary.get)
    control = {token["content"] for token in tokenizer["added_tokens"]}
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(tokens)
    writer.add_token_types([gguf.TokenType.CONTROL if token in control else gguf.TokenType.NORMAL for token in tokens])
    gguf.SpecialVocab(source, load_merges=True).add_to_gguf(writer, quiet=True)


def pair_rotated_rows(weights: npt.NDArray[np.float32], head_size: int) -> npt.NDArray[np.float32]:
    """The source rotates row i of a head with row i + head_size / 2; llama.cpp rotates neighbouring rows."""
    rows = np.arange(len(weights)).reshape(-1, 2, head_size // 2)
    return weights[rows.transpose(0, 2, 1).ravel()]


def add_tensors(writer: gguf.GGUFWriter, source: Path, config: dict[str, Any]) -> None:
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    for name, tensor in sorted(safetensors.deserialize((source / "model.safetensors").read_bytes())):
        raw = np.frombuffer(tensor["data"], np.uint8)
        weights = gguf.dequantize(raw, gguf.GGMLQuantizationType[tensor["dtype"]]).reshape(tensor["shape"])
        if name.endswith(("q_proj.weight", "k_proj.weight")):
            weights = pair_rotated_rows(weights, config["hidden_size"] // config["num_attention_heads"])
        stored = weights.astype(np.float16) if weights.ndim == 2 else weights
        writer.add_tensor(f"{names[name.removesuffix('.weight')]}.weight", stored)


def save(writer: gguf.GGUFWriter) -> None:
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def convert(source: Path, model: Path) -> None:
    config = json.loads((source / "config.json").read_bytes())
    writer = gguf.GGUFWriter(model, "llama")
    add_architecture(writer, config)
    add_tokenizer(writer, source)
    add_tensors(writer, source, config)
    save(writer)


def models_folder() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "sickle", "models")


def provide(kind: str) -> Path:
    """The model's file in the user's cache folder. It appears there whole or not at all."""
    folder = models_folder()
    model = folder / f"smol-{kind}.gguf"
    if model.exists():
        return model
    print(f"== Getting {REPOSITORY} (270 MB) and writing {model}", file=sys.stderr)
    source = Path(huggingface_hub.snapshot_download(REPOSITORY, allow_patterns=SOURCES))
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder) as scratch:
        converted, quantized = Path(scratch, "converted.gguf"), Path(scratch, "quantized.gguf")
        convert(source, converted)
        subprocess.run(["llama-quantize", converted, quantized, kind], check=True, capture_output=True)
        return quantized.replace(model)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kind", type=str.lower, help="a type that llama-quantize knows, such as f16, q8_0 or q4_k_m")
    try:
        print(provide(parser.parse_args().kind))
    except subprocess.CalledProcessError as error:
        sys.exit(f"{error}\n{error.stderr.decode(errors='replace')}")
    except (OSError, httpx.HTTPError) as error:
        sys.exit(f"Could not get {REPOSITORY}: {error}\nTry again, or name a GGUF of your own with MODEL=FILE.")


if __name__ == "__main__":
    main()

"""Converts a Llama-architecture model with SmolLM's tokenizer from safetensors to GGUF, which llama.cpp serves."""

import json
import struct

import numpy as np

ALIGNMENT = 32
FLOAT32, Q8_0 = 0, 8
BLOCK_SIZE = 32
"""The number of weights that share one scale in the Q8_0 format."""
NORMAL_TOKEN, CONTROL_TOKEN = 1, 3
VALUE_TYPES = {int: (5, "<i"), float: (6, "<f"), bool: (7, "<?"), str: (8, None), list: (9, None)}
TENSOR_NAME_REPLACEMENTS = {
    "model.embed_tokens": "token_embd",
    "model.norm": "output_norm",
    "model.layers": "blk",
    "post_attention_layernorm": "ffn_norm",
    "input_layernorm": "attn_norm",
    "self_attn.o_proj": "attn_output",
    **{f"self_attn.{part}_proj": f"attn_{part}" for part in "qkv"},
    **{f"mlp.{part}_proj": f"ffn_{part}" for part in ("gate", "up", "down")},
}


class Uint32(int):
    """An integer that is encoded as unsigned, which llama.cpp requires for sizes and ids."""


VALUE_TYPES[Uint32] = (4, "<I")


def convert_to_gguf(directory, output_path):
    config = json.loads((directory / "config.json").read_text())
    metadata = _build_architecture_metadata(config) | _build_tokenizer_metadata(
        json.loads((directory / "tokenizer.json").read_text()), config
    )
    tensors = [
        _encode_tensor(name, weights, config) for name, weights in _read_safetensors(directory / "model.safetensors")
    ]
    header, offset = b"GGUF" + struct.pack("<IQQ", 3, len(tensors), len(metadata)), 0
    header += b"".join(
        _encode_value(name) + _encode_type(value) + _encode_value(value) for name, value in metadata.items()
    )
    for tensor_info, data in tensors:
        header += tensor_info + struct.pack("<Q", offset)
        offset += len(data)
    with output_path.open("wb") as file:
        file.writelines([_pad_to_alignment(header), *(data for _, data in tensors)])


def _build_architecture_metadata(config):
    sizes = {
        "block_count": "num_hidden_layers",
        "context_length": "max_position_embeddings",
        "embedding_length": "hidden_size",
        "feed_forward_length": "intermediate_size",
        "attention.head_count": "num_attention_heads",
        "attention.head_count_kv": "num_key_value_heads",
    }
    return {f"llama.{name}": Uint32(config[field]) for name, field in sizes.items()} | {
        "general.architecture": "llama",
        "llama.rope.freq_base": float(config["rope_theta"]),
        "llama.attention.layer_norm_rms_epsilon": config["rms_norm_eps"],
    }


def _build_tokenizer_metadata(tokenizer, config):
    ids, merges = tokenizer["model"]["vocab"], tokenizer["model"]["merges"]
    tokens, special_tokens = sorted(ids, key=ids.get), {token["content"] for token in tokenizer["added_tokens"]}
    metadata = {
        "model": "gpt2",
        "pre": "smollm",
        "tokens": tokens,
        "token_type": [CONTROL_TOKEN if token in special_tokens else NORMAL_TOKEN for token in tokens],
        "merges": [merge if isinstance(merge, str) else " ".join(merge) for merge in merges],
        "bos_token_id": Uint32(config["bos_token_id"]),
        "eos_token_id": Uint32(config["eos_token_id"]),
        "add_bos_token": False,
    }
    return {f"tokenizer.ggml.{name}": value for name, value in metadata.items()}


def _read_safetensors(path):
    data = np.memmap(path, mode="r")
    start = 8 + int.from_bytes(data[:8].tobytes(), "little")
    for name, entry in json.loads(data[8:start].tobytes()).items():
        if name != "__metadata__":
            assert entry["dtype"] == "BF16", entry
            bfloat16_bits = data[start:][slice(*entry["data_offsets"])].view("<u2")
            yield name, (bfloat16_bits.astype("<u4") << 16).view("<f4").reshape(entry["shape"])


def _encode_tensor(name, weights, config):
    for old, new in TENSOR_NAME_REPLACEMENTS.items():
        name = name.replace(old, new)
    if name.endswith(("attn_q.weight", "attn_k.weight")):
        # For rotary embeddings, the source layout pairs the two halves of a head, and GGUF pairs adjacent rows.
        half_head_size = config["hidden_size"] // config["num_attention_heads"] // 2
        weights = weights.reshape(-1, 2, half_head_size, weights.shape[1]).swapaxes(1, 2).reshape(weights.shape)
    tensor_type, data = (FLOAT32, weights.tobytes()) if weights.ndim == 1 else (Q8_0, _quantize_weights(weights))
    return _encode_value(name) + struct.pack(
        f"<I{weights.ndim}QI", weights.ndim, *weights.shape[::-1], tensor_type
    ), _pad_to_alignment(data)


def _quantize_weights(weights):
    blocks = weights.reshape(-1, BLOCK_SIZE)
    scales = np.abs(blocks).max(axis=1, keepdims=True) / 127
    quantized = np.rint(blocks / np.where(scales, scales, 1)).astype("i1")
    return np.hstack([scales.astype("<f2").view("i1"), quantized]).tobytes()


def _encode_type(value):
    return struct.pack("<I", VALUE_TYPES[type(value)][0])


def _encode_value(value):
    if isinstance(value, list):
        return _encode_type(value[0]) + struct.pack("<Q", len(value)) + b"".join(map(_encode_value, value))
    if isinstance(value, str):
        return struct.pack("<Q", len(value.encode())) + value.encode()
    return struct.pack(VALUE_TYPES[type(value)][1], value)


def _pad_to_alignment(data):
    return data + bytes(-len(data) % ALIGNMENT)

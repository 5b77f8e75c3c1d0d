"""Small random models of every family, in shapes where mistakes do not cancel."""

import json
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers
from program import Propane

VOCAB, POSITIONS = 301, 64

LLAMA: dict[str, Any] = {
    "model_type": "llama",
    "hidden_size": 96,
    "intermediate_size": 100,
    "num_hidden_layers": 2,
    "num_attention_heads": 6,
    "num_key_value_heads": 2,
    "max_position_embeddings": POSITIONS,
    "rms_norm_eps": 1e-5,
    "rope_theta": 10000.0,
    "tie_word_embeddings": False,
}
# With these, a head has frequencies that are kept, blended and divided.
LLAMA3_ROPE = {
    "rope_type": "llama3",
    "factor": 8.0,
    "low_freq_factor": 0.5,
    "high_freq_factor": 3.0,
    "original_max_position_embeddings": 32,
}
YARN = {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 16}
FULL, SLIDING = "full_attention", "sliding_attention"
QWEN_WINDOW = {"use_sliding_window": True, "sliding_window": 19}
GEMMA3 = LLAMA | {
    "model_type": "gemma3_text",
    "num_hidden_layers": 4,
    "sliding_window_pattern": 3,
    "sliding_window": 11,
    "head_dim": 20,
    "query_pre_attn_scalar": 20,
    "rope_theta": 900.0,
    "rope_local_base_freq": 30.0,
    "rope_scaling": {"rope_type": "linear", "factor": 2.5},
    "tie_word_embeddings": True,
    "pad_token_id": None,
}
LFM2 = {name: value for name, value in LLAMA.items() if name != "rms_norm_eps"} | {
    "model_type": "lfm2",
    "num_hidden_layers": 3,
    "full_attn_idxs": [1],
    "intermediate_size": 140,
    "block_multiple_of": 20,
    "norm_eps": 1e-4,
    "tie_word_embeddings": True,
    "pad_token_id": None,
}
GPT2 = {"model_type": "gpt2", "n_embd": 96, "n_layer": 2, "n_head": 3, "n_positions": POSITIONS}

FAMILIES: dict[str, dict[str, Any]] = {
    "llama2": LLAMA,
    "smollm2": LLAMA | {"tie_word_embeddings": True, "rope_theta": 1e5},
    "llama3": LLAMA | {"rope_scaling": LLAMA3_ROPE, "rope_theta": 500.0, "head_dim": 20},
    "linear_rope": LLAMA | {"rope_scaling": {"rope_type": "linear", "factor": 2.5}},
    "yarn": LLAMA | {"model_type": "qwen2", "rope_scaling": YARN, "rope_theta": 30.0},
    "biases": LLAMA | {"attention_bias": True, "mlp_bias": True},
    "gelu": LLAMA | {"hidden_act": "gelu"},
    "tanh_gelu": LLAMA | {"hidden_act": "gelu_pytorch_tanh"},
    "relu2": LLAMA | {"hidden_act": "relu2"},
    "qwen2": LLAMA | {"model_type": "qwen2", "tie_word_embeddings": True, "rms_norm_eps": 1e-6},
    "qwen3": LLAMA | {"model_type": "qwen3", "head_dim": 24, "rope_theta": 1e6},
    "qwen3_biases": LLAMA | {"model_type": "qwen3", "head_dim": 14, "attention_bias": True},
    "qwen2_window": LLAMA | QWEN_WINDOW | {"model_type": "qwen2", "max_window_layers": 1},
    "qwen3_window": LLAMA
    | QWEN_WINDOW
    | {"model_type": "qwen3", "head_dim": 24, "layer_types": [SLIDING, FULL]},
    "mistral": LLAMA | {"model_type": "mistral", "head_dim": 20, "sliding_window": 11},
    "mistral_full": LLAMA | {"model_type": "mistral", "sliding_window": None},
    "gemma3": GEMMA3,
    "gemma3_odd": GEMMA3
    | {
        "num_hidden_layers": 2,
        "layer_types": [FULL, SLIDING],
        "query_pre_attn_scalar": 7,
        "num_key_value_heads": 1,
        "attention_bias": True,
        "tie_word_embeddings": False,
    },
    "lfm2": LFM2,
    "lfm2_odd": LFM2
    | {
        "num_hidden_layers": 2,
        "full_attn_idxs": [0],
        "conv_L_cache": 4,
        "conv_bias": True,
        "tie_word_embeddings": False,
    },
    "gpt2": GPT2,
    "gpt2_untied": GPT2 | {"n_inner": 100, "tie_word_embeddings": False},
}
# llama.cpp would compute another model for these, because of the field.
NOT_IN_GGUF = {
    "gelu": "hidden_act",
    "tanh_gelu": "hidden_act",
    "relu2": "hidden_act",
    "qwen3_biases": "attention_bias",
    "qwen2_window": "sliding_window",
    "qwen3_window": "sliding_window",
    "mistral": "sliding_window",
    "gemma3_odd": "attention_bias",
    "lfm2_odd": "conv_bias",
}

TOKENS = np.random.default_rng(1).integers(0, VOCAB, 49)


def random_model(family: str, **changes: Any) -> Any:
    """With random gains and biases, and matrices large enough that attention is far from flat."""
    fields = {"vocab_size": VOCAB, "bos_token_id": 1, "eos_token_id": 2}
    config = transformers.AutoConfig.for_model(**fields | FAMILIES[family] | changes)
    model = transformers.AutoModelForCausalLM.from_config(config).eval()
    torch.manual_seed(2)
    for name, weight in model.named_parameters():
        is_gain = weight.dim() == 1 and not name.endswith("bias")
        weight.data = torch.rand_like(weight) + 0.5 if is_gain else 0.15 * torch.randn_like(weight)
        if is_gain and config.model_type == "gemma3_text":
            weight.data -= 1
        # A convolution multiplies three of its results. At the usual size that amplifies rounding
        # until PyTorch's own bf16 is outside our bound.
        if name.endswith("conv.in_proj.weight"):
            weight.data *= 2 / 3
    return model


def add_fields(file: Path, **fields: Any) -> None:
    file.write_text(json.dumps(json.loads(file.read_text()) | fields))


def load(folder: Path) -> Any:
    model, report = transformers.AutoModelForCausalLM.from_pretrained(
        folder, dtype=torch.float32, output_loading_info=True
    )
    assert not any(report.values()), report
    return model


def their_logits(model: Any, tokens: Any = TOKENS) -> Any:
    with torch.no_grad():
        return model(torch.tensor(tokens)[None]).logits[0].numpy()


def their_loss(model: Any, tokens: Any = TOKENS) -> float:
    ids = torch.tensor(tokens)[None]
    with torch.no_grad():
        return float(model(ids, labels=ids).loss)


def greedy(model: Any, prompt: list[int], tokens: int, **options: Any) -> list[int]:
    ids = model.generate(
        input_ids=torch.tensor([prompt]), max_new_tokens=tokens, do_sample=False, **options
    )
    return ids[0, len(prompt) :].tolist()


def worst_choice(model: Any, prompt: list[int], ids: list[int]) -> float:
    """How far below the model's best logit any of `ids` is."""
    with torch.no_grad():
        logits = model(torch.tensor([prompt + ids])).logits[0, len(prompt) - 1 : -1]
    return float((logits.amax(-1) - logits[range(len(ids)), ids]).max())


def token_file(scratch: Path, tokens: Any = TOKENS) -> Path:
    np.asarray(tokens, "<u2").tofile(scratch / "tokens.bin")
    return scratch / "tokens.bin"


def our_logits(propane: Propane, model: Path, scratch: Path, tokens: Any = TOKENS) -> Any:
    out = scratch / "logits.npy"
    data = token_file(scratch, tokens)
    propane.run("logits", "--model", model, "--out", out, "--overwrite", data)
    return np.load(out)


def assert_same_logits(ours: Any, theirs: Any) -> None:
    """Far below the effect of any one weight, and above what fp32's order of sums can change."""
    np.testing.assert_allclose(ours, theirs, rtol=0, atol=2e-5 * np.abs(theirs).max())

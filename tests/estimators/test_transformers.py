"""Drawn configs of every family, against the models that transformers builds from them.

APEX_HOOKS_TEST_DRAWS sets how many are drawn for each family.
"""

import json
import os
import random

import pytest

transformers = pytest.importorskip("transformers", minversion="5.9")

import torch  # noqa: E402
from torch.utils.flop_counter import FlopCounterMode  # noqa: E402

DRAWS = int(os.environ.get("APEX_HOOKS_TEST_DRAWS", 25))
BATCH, SEQ_LEN = 2, 11

GQA = "num_key_value_heads head_dim"
QWEN_WINDOW = "use_sliding_window sliding_window max_window_layers"
QWEN_EXPERTS = "num_experts num_experts_per_tok moe_intermediate_size decoder_sparse_step mlp_only_layers"
DEEPSEEK = (
    "kv_lora_rank q_lora_rank qk_rope_head_dim qk_nope_head_dim v_head_dim first_k_dense_replace n_routed_experts "
    "n_shared_experts moe_intermediate_size"
)

# The keys that are drawn, each of which may be left out. So are EVERYWHERE, which many families must ignore.
EVERYWHERE = "tie_word_embeddings attention_bias mlp_bias"
FAMILIES = {
    "bert": "max_position_embeddings type_vocab_size is_decoder",
    "bloom": "n_inner",
    "deepseek_v2": DEEPSEEK,
    "deepseek_v3": f"{DEEPSEEK} num_experts_per_tok",
    "falcon": "bias new_decoder_architecture multi_query parallel_attn num_kv_heads ffn_hidden_size alibi "
    "num_ln_in_parallel_attn",
    "gemma": GQA,
    "gemma2": f"{GQA} sliding_window layer_types",
    "gemma3_text": f"{GQA} sliding_window layer_types sliding_window_pattern use_bidirectional_attention",
    "gpt2": "n_inner n_positions",
    "gpt_neox": GQA,
    "gpt_oss": f"{GQA} sliding_window layer_types num_local_experts num_experts_per_tok",
    "gptj": "n_inner n_positions",
    "granite": GQA,
    "llama": f"{GQA} sliding_window",
    "mistral": f"{GQA} sliding_window layer_types",
    "mixtral": f"{GQA} sliding_window num_local_experts num_experts num_experts_per_tok",
    "olmo2": GQA,
    "olmoe": "num_key_value_heads num_experts num_local_experts num_experts_per_tok",
    "opt": "max_position_embeddings word_embed_proj_dim enable_bias do_layer_norm_before _remove_final_layer_norm "
    "layer_norm_elementwise_affine",
    "phi": f"{GQA} qk_layernorm",
    "phi3": f"{GQA} sliding_window",
    "qwen2": f"{GQA} {QWEN_WINDOW} layer_types",
    "qwen2_moe": f"{GQA} {QWEN_WINDOW} {QWEN_EXPERTS} layer_types qkv_bias shared_expert_intermediate_size",
    "qwen3": f"{GQA} {QWEN_WINDOW} layer_types",
    "qwen3_moe": f"{GQA} {QWEN_WINDOW} {QWEN_EXPERTS} num_local_experts",
    "starcoder2": f"{GQA} sliding_window use_bias",
}

SPELLINGS = {
    "bloom": {"hidden_size": "n_embed", "num_hidden_layers": "n_layer", "num_attention_heads": "n_head"},
    "gpt2": {"hidden_size": "n_embd", "num_hidden_layers": "n_layer", "num_attention_heads": "n_head"},
    "gptj": {"hidden_size": "n_embd", "num_hidden_layers": "n_layer", "num_attention_heads": "n_head"},
}


def draw_config(rng, family):
    heads, layers = rng.choice([2, 4, 6, 16, 32]), rng.randint(1, 4)
    divisors = [n for n in range(1, heads + 1) if heads % n == 0]
    choices = {
        "num_key_value_heads num_kv_heads": [*divisors, None],
        "head_dim qk_rope_head_dim qk_nope_head_dim v_head_dim": [4, 8, 12],
        "n_inner ffn_hidden_size q_lora_rank word_embed_proj_dim": [6, 10, 21, None],
        "kv_lora_rank moe_intermediate_size shared_expert_intermediate_size": [6, 10, 14],
        "max_position_embeddings n_positions": [16, 37],
        "num_experts num_local_experts n_routed_experts": [4, 9, 12],
        "num_experts_per_tok type_vocab_size sliding_window_pattern decoder_sparse_step": [1, 2, 3],
        "first_k_dense_replace n_shared_experts max_window_layers": [0, 1, 2, 3],
        "num_ln_in_parallel_attn": [1, 2, None],
        "sliding_window": [2, 3, 6, 50, None],
        "mlp_only_layers": [[], [0], [1, 2], None],
        "layer_types": [rng.choices(["full_attention", "sliding_attention"], k=layers)],
    }
    values = {key: options for keys, options in choices.items() for key in keys.split()}
    config = {
        "hidden_size": heads * rng.choice([4, 8]) + rng.choice([0, 0, 0, 1]),
        "num_hidden_layers": layers,
        "num_attention_heads": heads,
        "vocab_size": rng.randint(20, 90),
        "ffn_dim" if family == "opt" else "intermediate_size": rng.randint(5, 40),
    }
    if family in SPELLINGS and rng.random() < 0.7:
        config = {SPELLINGS[family].get(key, key): value for key, value in config.items()}
    for key in f"{FAMILIES[family]} {EVERYWHERE}".split():
        if rng.random() < 0.65:
            config[key] = rng.choice(values.get(key, [True, False]))
    # What these families need in order to run at such small sizes.
    if family.startswith("deepseek"):
        config |= {"num_key_value_heads": heads, "n_group": 1, "topk_group": 1}
    if family == "deepseek_v2":
        config["num_experts_per_tok"] = rng.randint(1, 4)
    if family == "qwen2_moe" and not config.get("use_sliding_window"):
        config.pop("layer_types", None)  # its windows would be 0 tokens wide
    return config | {"model_type": family, "rotary_dim": 4, "pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 1}


def draw_class(rng, config):
    language = transformers.MODEL_FOR_CAUSAL_LM_MAPPING
    if config.model_type == "bert" and not config.is_decoder:
        language = rng.choice([transformers.MODEL_FOR_MASKED_LM_MAPPING, transformers.MODEL_FOR_PRETRAINING_MAPPING])
    others = [
        transformers.MODEL_MAPPING,
        transformers.MODEL_FOR_SEQUENCE_CLASSIFICATION_MAPPING,
        transformers.MODEL_FOR_TOKEN_CLASSIFICATION_MAPPING,
        transformers.MODEL_FOR_QUESTION_ANSWERING_MAPPING,
    ]
    mapping = rng.choice(others) if rng.random() < 0.3 else language
    return (mapping if type(config) in mapping else language)[type(config)]


def build(model_class, config, device):
    experts = {"experts_implementation": "batched_mm"} if hasattr(config, "num_experts_per_tok") else {}
    with torch.device(device):
        return model_class._from_config(config, attn_implementation="eager", **experts).eval()


@torch.no_grad()
def measure(model_class, config):
    """Parameters and FLOPs on the meta device; on the CPU, if the model is small, the pairs that its masks leave."""
    model = build(model_class, config, "meta")
    total = sum(weight.numel() for weight in model.parameters())
    routed = [weight for name, weight in model.named_parameters() if ".experts." in name]
    idle = sum(weight[0].numel() * (len(weight) - config.num_experts_per_tok) for weight in routed)
    small = total < 3e6
    if small:
        model = build(model_class, config, "cpu")
    tokens = torch.ones(BATCH, SEQ_LEN, dtype=torch.long, device=model.device)
    with FlopCounterMode(display=False) as counter:
        output = model(tokens, attention_mask=tokens, use_cache=False, output_attentions=True)
    by_module = counter.get_flop_counts()
    rotary = sum(sum(flops.values()) for name, flops in by_module.items() if name.endswith("rotary_emb"))
    square = sum(
        flops.get(torch.ops.aten.bmm, 0) + flops.get(torch.ops.aten.baddbmm, 0)
        for name, flops in by_module.items()
        if name.endswith(("attn", "attention"))
    )
    counts = {"total": total, "idle": idle, "linear": counter.get_total_flops() - rotary - square, "square": square}
    if small:
        weights = torch.stack(output.attentions)
        counts["unmasked"] = square * int(weights.count_nonzero()) // weights.numel()
    return counts


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("family", FAMILIES)
def test_drawn_configs(family, run, tmp_path):
    rng = random.Random(family)
    torch.manual_seed(0)
    torch.set_num_threads(1)
    compared = 0
    for _ in range(10 * DRAWS):
        drawn = draw_config(rng, family)
        (tmp_path / "config.json").write_text(json.dumps(drawn))
        try:
            config = transformers.AutoConfig.from_pretrained(tmp_path)
            model_class = draw_class(rng, config)
            expected = measure(model_class, config)
        except Exception:  # not every draw is a model that runs
            continue
        drawn["architectures"] = [model_class.__name__]
        (tmp_path / "config.json").write_text(json.dumps(drawn))
        done = run("apex-hooks", "estimate", tmp_path, "--batch", BATCH, "--seq-len", SEQ_LEN, "--json")
        assert done.returncode == 0, f"{done.stderr}{drawn}"
        estimate = json.loads(done.stdout)
        forward = estimate["forward"]
        got = estimate["parameters"] | forward
        got |= {"square": forward["attention"] + forward["masked"], "unmasked": forward["attention"]}
        assert {name: got[name] for name in expected} == expected, json.dumps(drawn)
        compared += 1
        if compared == DRAWS:
            break
    assert compared == DRAWS

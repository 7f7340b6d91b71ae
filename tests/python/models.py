"""Models that this project did not write, from small configs, each with a function that gives its loss."""

import torch
import transformers as hf

BATCH, SEQ, WIDTH, HEADS, LAYERS, HIDDEN, VOCAB = 2, 16, 32, 4, 2, 64, 100
TARGET_SEQ = 8


def tokens(length=SEQ):
    return torch.randint(3, VOCAB, (BATCH, length))


def padding():
    mask = torch.ones(BATCH, SEQ, dtype=torch.long)
    mask[0, -3:] = 0
    return mask


def gpt2(**settings):
    config = hf.GPT2Config(
        vocab_size=VOCAB,
        n_positions=SEQ,
        n_embd=WIDTH,
        n_layer=LAYERS,
        n_head=HEADS,
        bos_token_id=1,
        eos_token_id=1,
        attn_pdrop=0,
        **settings,
    )
    return hf.GPT2LMHeadModel(config), {"input_ids": tokens(), "labels": tokens()}


def bert(**settings):
    config = hf.BertConfig(
        vocab_size=VOCAB,
        hidden_size=WIDTH,
        num_hidden_layers=LAYERS,
        num_attention_heads=HEADS,
        intermediate_size=HIDDEN,
        attention_probs_dropout_prob=0,
        **settings,
    )
    return hf.BertForMaskedLM(config), {"input_ids": tokens(), "attention_mask": padding(), "labels": tokens()}


def t5(**settings):
    config = hf.T5Config(
        vocab_size=VOCAB,
        d_model=WIDTH,
        d_kv=WIDTH // HEADS,
        d_ff=HIDDEN,
        num_layers=LAYERS,
        num_heads=HEADS,
        decoder_start_token_id=0,
        **settings,
    )
    return hf.T5ForConditionalGeneration(config), {"input_ids": tokens(), "labels": tokens(TARGET_SEQ)}


def vit(**settings):
    config = hf.ViTConfig(
        hidden_size=WIDTH,
        num_hidden_layers=LAYERS,
        num_attention_heads=HEADS,
        intermediate_size=HIDDEN,
        image_size=16,
        patch_size=4,
        **settings,
    )
    inputs = {"pixel_values": torch.randn(BATCH, 3, 16, 16), "labels": torch.tensor([0, 1])}
    return hf.ViTForImageClassification(config), inputs


def whisper(**settings):
    config = hf.WhisperConfig(
        vocab_size=VOCAB,
        num_mel_bins=8,
        d_model=WIDTH,
        encoder_layers=LAYERS,
        decoder_layers=LAYERS,
        encoder_attention_heads=HEADS,
        decoder_attention_heads=HEADS,
        encoder_ffn_dim=HIDDEN,
        decoder_ffn_dim=HIDDEN,
        max_source_positions=SEQ,
        max_target_positions=SEQ,
        pad_token_id=0,
        bos_token_id=1,
        eos_token_id=1,
        decoder_start_token_id=2,
        **settings,
    )
    inputs = {"input_features": torch.randn(BATCH, 8, 2 * SEQ), "labels": tokens(TARGET_SEQ)}
    return hf.WhisperForConditionalGeneration(config), inputs


def mixtral(**settings):
    config = hf.MixtralConfig(
        vocab_size=VOCAB,
        hidden_size=WIDTH,
        intermediate_size=HIDDEN,
        num_hidden_layers=LAYERS,
        num_attention_heads=HEADS,
        num_key_value_heads=2,
        num_local_experts=4,
        num_experts_per_tok=2,
        **settings,
    )
    return hf.MixtralForCausalLM(config), {"input_ids": tokens(), "labels": tokens()}


def resnet(**_):
    config = hf.ResNetConfig(embedding_size=8, hidden_sizes=[16, 32, 64, 128], depths=[1, 1, 1, 1])
    inputs = {"pixel_values": torch.randn(BATCH, 3, 64, 64), "labels": torch.tensor([0, 1])}
    return hf.ResNetForImageClassification(config), inputs


MODELS = {make.__name__: make for make in (gpt2, bert, t5, vit, whisper, mixtral, resnet)}

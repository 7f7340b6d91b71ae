# 1.14 billion parameters, to load one 80 GB GPU:
#   train --apex-hooks --device cuda --config h100.yaml --seq-len 2048 --batch 8 --lr 3e-4
model:
  vocab_size: 32768
  max_seq_len: 8192
  n_layers: 8
  d_model: 2560
  d_ffn: 4096
  n_heads_q: 20
  n_heads_kv: 4
  d_head: 128
  d_head_rope: 64
  d_q_compressed: 1024
  d_kv_compressed: 512
attention: { local_window: 1024, global_layer_freq: 4 }
moe: { n_experts: 4, n_active: 2, n_shared: 1, moe_layer_freq: 2 }
skip_gate: { hidden_dim: 128 }
multi_token_head: { n_predict: 2 }

# The model that train builds when it is given no --config: 844,038 parameters.
model:
  vocab_size: 1000
  max_seq_len: 256
  n_layers: 6
  d_model: 64
  d_ffn: 128
  n_heads_q: 4
  n_heads_kv: 2
  d_head: 16
  d_head_rope: 8
  d_q_compressed: 24
  d_kv_compressed: 16
attention: { local_window: 64, global_layer_freq: 6 }
moe: { n_experts: 4, n_active: 2, n_shared: 1, moe_layer_freq: 2 }
skip_gate: { hidden_dim: 16 }
multi_token_head: { n_predict: 4 }

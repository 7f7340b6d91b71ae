// Small models whose counts can be worked out by hand.
#pragma once

#include <filesystem>
#include <fstream>
#include <string>

#include <gtest/gtest.h>
#include <unistd.h>

#include <apex_hooks/apex1.h>

namespace apex_hooks {

inline const Apex1Config kTiny = {.d_model = 64,
                                  .n_layers = 6,
                                  .n_heads_q = 4,
                                  .n_heads_kv = 2,
                                  .d_head = 16,
                                  .d_kv_compressed = 16,
                                  .d_q_compressed = 24,
                                  .d_head_rope = 8,
                                  .d_ffn = 128,
                                  .vocab_size = 1000,
                                  .local_window = 64,
                                  .moe = {.n_experts = 4},
                                  .skip_gate = {.hidden_dim = 16}};

/// The keys of a Llama with 1,600 parameters in its embedding and in its head, and 4 layers, each with 768 in
/// attention, 1,536 in the FFN and 32 in norms. With the last norm that is 12,560.
inline const std::string kLlamaSizes =
    R"("hidden_size": 16, "num_hidden_layers": 4, "num_attention_heads": 4, "num_key_value_heads": 2,
       "intermediate_size": 32, "vocab_size": 100)";

/// A later key replaces an earlier one.
inline std::string llama_with(const std::string& more = "") {
  return R"({"model_type": "llama", )" + kLlamaSizes + (more.empty() ? "" : ", ") + more + "}";
}

struct TemporaryFile {
  std::filesystem::path path;

  TemporaryFile(const std::string& name, const std::string& text)
      : path(testing::TempDir() + std::to_string(getpid()) + "-" + name) {
    std::ofstream(path, std::ios::binary) << text;
  }
  ~TemporaryFile() { std::remove(path.c_str()); }
};

inline ModelDescription read_text(const std::string& name, const std::string& text) {
  return read_model_config(TemporaryFile(name, text).path);
}

inline ModelDescription llama(const std::string& more = "") { return read_text("config.json", llama_with(more)); }

}  // namespace apex_hooks

#include <ranges>

#include <fmt/format.h>
#include <gmock/gmock.h>
#include <rapidcheck.h>

#include <apex_hooks/estimate.h>
#include <apex_hooks/finding.h>

#include "tests/estimators/models.h"

namespace apex_hooks {
namespace {

using testing::AllOf;
using testing::HasSubstr;
using testing::ThrowsMessage;

constexpr std::int64_t kDefaultApex1 = 523'150'860;

std::int64_t parameters_of(const std::string& name, const std::string& text) {
  return estimate(read_text(name, text)).total().parameters;
}

void expect_refusal(const std::string& name, const std::string& text, const std::string& cause) {
  EXPECT_THAT([&] { read_text(name, text); }, ThrowsMessage<CheckError>(AllOf(HasSubstr(name), HasSubstr(cause))))
      << text.substr(0, 300);
}

std::string repeated(const std::string& text, int times) {
  std::string all;
  for (int i = 0; i < times; ++i) all += text;
  return all;
}

TEST(JsonConfig, ReadsAsPeopleSaveIt) {
  for (const std::string& text : {
           llama_with(),
           "\xEF\xBB\xBF" + llama_with() + "\r\n",
           "// from the hub\r\n" + llama_with(R"(/* wider */ "hidden_size": 16.0)"),
           llama_with(R"("vocab_size": 1e2, "intermediate_size": "32", "head_dim": null, "mlp_bias": null)"),
           llama_with(R"("add_cross_attention": false, "pruned_heads": {}, "num_experts": null, "notes": [{}])"),
       }) {
    EXPECT_EQ(parameters_of("config.json", text), 12'560) << text;
    EXPECT_EQ(parameters_of("no-extension", text), 12'560) << text;
  }
}

TEST(JsonConfig, NullAndAbsentCanDiffer) {
  const std::string sizes = R"({"model_type": "mistral", "hidden_size": 64, "num_hidden_layers": 1,
                               "num_attention_heads": 16, "intermediate_size": 8, "vocab_size": 8)";
  const AttentionDescription absent = read_text("config.json", sizes + "}").layers[0].attention;
  const AttentionDescription null =
      read_text("config.json", sizes + R"(, "num_key_value_heads": null, "sliding_window": null})").layers[0].attention;
  EXPECT_EQ(absent.kv_heads, 8);
  EXPECT_EQ(absent.window, 4096);
  EXPECT_EQ(null.kv_heads, 16);
  EXPECT_EQ(null.window, 0);
}

TEST(JsonConfig, BadSizesAreRefusedByKey) {
  for (const std::string key :
       {"hidden_size", "num_hidden_layers", "num_attention_heads", "intermediate_size", "vocab_size"}) {
    for (const char* value :
         {"-1", "0", "1.5", "null", "true", "[]", R"("wide")", "1e30", "1e999", "NaN", "18446744073709551632"}) {
      expect_refusal("config.json", llama_with('"' + key + "\": " + value), key);
    }
  }
  expect_refusal("config.json", R"({"model_type": "llama"})", "hidden_size is missing");
  expect_refusal("config.json", llama_with(R"("num_hidden_layers": 65537)"), "from 1 to 65,536");
  expect_refusal("config.json", llama_with(R"("num_key_value_heads": 3)"), "multiple of num_key_value_heads (3)");
  expect_refusal("config.json", llama_with(R"("hidden_size": 18)"), "multiple of num_attention_heads (4)");
  expect_refusal("config.json", llama_with(R"("hidden_size": 2000000000)"),
                 "2^63 parameters; hidden_size is 2000000000");
  expect_refusal("config.json", llama_with(R"("model_type": "mixtral", "num_experts_per_tok": 9)"),
                 "num_experts_per_tok");
}

TEST(JsonConfig, WhatIsNotUnderstoodIsRefusedByName) {
  for (const std::string entry :
       {R"("model_type": "mamba")", R"("model_type": null)", R"("add_cross_attention": true)",
        R"("num_local_experts": 8)", R"("per_layer_config": {"0": {}})", R"("is_causal": false)",
        R"("hidden_act": "prelu")", R"("moe_layer_freq": 2)", R"("layer_types": ["full_attention"])",
        R"("layer_types": ["mamba", "mamba", "mamba", "mamba"])", R"("mlp_bias": "maybe")",
        R"("architectures": ["LlavaLlamaForCausalLM"])"}) {
    expect_refusal("config.json", llama_with(entry), entry.substr(1, entry.find('"', 1) - 1) + " is ");
  }
}

TEST(YamlConfig, ReadsAsPeopleSaveIt) {
  for (const std::string& text : std::vector<std::string>{
           "model:",
           "flash: true\ninference: {flash: true, max_seq_len: 64}",
           "\xEF\xBB\xBF# small\r\n---\r\nmodel:\r\n  d_model: 512.0  # wide\r\n  d_ffn: null\r\n...\r\n",
           "model: {vocab_size: 151_643, d_head: '64', n_layers: +12}\nmoe: {enabled: yes}\nvision: {enabled: False}",
           "sizes: &sizes [1, 2]\ntraining: &base {seq_len: *sizes}\ngrpo: {<<: *base}\nlogging: {enabled: true}",
           "model: {<<: {d_model: 1, d_head: 64}, d_model: 512}",
           std::string("\xFF\xFEm\0o\0e\0:\0", 10),
       }) {
    EXPECT_EQ(parameters_of("model.yaml", text), kDefaultApex1) << text;
  }
}

TEST(YamlConfig, GivesWhatTrainingNeeds) {
  const Apex1Config config = read_apex1_config(TemporaryFile("model.yaml", R"(
model: {rope_base: 1.0e6, rope_scaling: 8, dropout: .1, max_seq_len: 99}
moe: {enabled: false, n_experts: 0, balancer_alpha: 0.5}
skip_gate: {threshold: 0.25}
multi_token_head: {lambda_spec: 0.75})")
                                                   .path);
  EXPECT_EQ(config.rope_base, 1e6);
  EXPECT_EQ(config.rope_scaling, 8);
  EXPECT_EQ(config.dropout, 0.1);
  EXPECT_EQ(config.max_seq_len, 99);
  EXPECT_EQ(config.moe.balancer_alpha, 0.5);
  EXPECT_EQ(config.skip_gate.threshold, 0.25);
  EXPECT_EQ(config.multi_token_head.lambda_spec, 0.75);
  EXPECT_FALSE(config.has_experts(1));
}

TEST(YamlConfig, HeadsNeedNotAddUpToTheModelsWidth) {
  // Twice the query heads: the query and output projections double, in 10 windowed and 2 latent layers.
  constexpr std::int64_t kMore = 10 * 2 * 512 * 512 + 2 * (96 * 512 + 512 * 8 * 32 + 512 * 512);
  EXPECT_EQ(parameters_of("model.yaml", "model: {n_heads_q: 16}"), kDefaultApex1 + kMore);
}

TEST(YamlConfig, MistakesAreRefusedByKey) {
  for (const auto& [text, cause] : std::vector<std::pair<std::string, std::string>>{
           {"model: {d_modle: 64}", "model.d_modle is 64; there is no such key (did you mean 'd_model'?)"},
           {"moe: {n_expert: 4}", "'n_experts'"},
           {"modle: {d_model: 64}", "did you mean 'model'?"},
           {"model:\nskipgate: {enabled: false}", "did you mean 'skip_gate'?"},
           {"model:\nMoE: {enabled: false}", "did you mean 'moe'?"},
           {"model:\nd_model: 64", "belongs in the section 'model'"},
           {"model: {d_ffn: 1, d_ffn: 2}", "\"d_ffn\" is given twice"},
           {"model: {d_ffn: -1}", "model.d_ffn is -1"},
           {"model: {d_ffn: 0}", "model.d_ffn is 0"},
           {"model: {dropout: 1}", "model.dropout"},
           {"model: {n_heads_kv: 3}", "n_heads_kv (3)"},
           {"model: {n_layers: 7}", "global_layer_freq (6)"},
           {"model: {d_model: 2e9, d_ffn: 2e9}", "model.d_ffn is 2000000000"},
           {"moe: {n_active: 9}", "moe.n_active is 9"},
           {"moe: false", "moe is \"false\""},
           {"model:\nvision: {enabled: true}", "vision"},
           {"services: {web: 1}", "not an APEX-1 config"},
           {"model:\n---\nmoe:", "more than one document"},
           {"model:\n  d_model: [1", "line "},
           {"model:\n\td_model: 1", R"(line 2: illegal map value, at "\td_model: 1")"},
           {"# nothing", "empty"},
           {",", "not one YAML document"},
       }) {
    expect_refusal("model.yaml", text, cause);
  }
}

TEST(Config, LimitsAreStated) {
  expect_refusal("config.json", llama_with() + std::string(4 << 20, ' '), "limit of 4 MiB");
  expect_refusal("model.yaml", "model:" + std::string(256 << 10, ' '), "limit of 256 KiB");
  expect_refusal("config.json", std::string(1'000'000, '['), "64 levels");
  expect_refusal("model.yaml", "training: " + std::string(100'000, '['), "64 levels");
  expect_refusal("model.yaml", "training: &a [*a]", "alias");
  const std::string nested = repeated("[", 40) + "*a" + repeated("]", 40);
  expect_refusal("model.yaml", "grpo: &a " + repeated("[", 40) + repeated("]", 40) + "\ntraining: " + nested,
                 "64 levels");

  std::string doubling = "model:\nk0: &k0 [1, 1]\n";
  for (int i = 1; i < 50; ++i) doubling += fmt::format("k{0}: &k{0} [*k{1}, *k{1}]\n", i, i - 1);
  expect_refusal("model.yaml", doubling, "aliases expand");
}

TEST(Config, ErrorsHoldNoControlCharacters) {
  expect_refusal("model.yaml", R"(model: {"\e[2J": 1})", R"("model.\u001b[2J")");
  expect_refusal("model.yaml", R"(model: {d_ffn: "\e[2J"})", R"("\u001b[2J")");
}

TEST(Config, AMissingFileIsNamed) {
  EXPECT_THAT([] { read_model_config("absent.json"); },
              ThrowsMessage<CheckError>(HasSubstr("absent.json: cannot read it: No such file")));
}

TEST(Config, ADamagedFileIsReadOrRefused) {
  EXPECT_TRUE(rc::check([](bool yaml, const std::vector<std::pair<std::uint16_t, char>>& damage) {
    std::string text = yaml ? "model: &m {d_model: 64, n_layers: 6}\nmoe:\n  n_active: 2\ngrpo: [*m]" : llama_with();
    for (const auto& [place, byte] : damage | std::views::take(3)) text[place % text.size()] = byte;
    try {
      RC_ASSERT(parameters_of(yaml ? "model.yaml" : "config.json", text) > 0);
    } catch (const CheckError& error) {
      RC_ASSERT(std::string(error.what()).find(yaml ? "model.yaml: " : "config.json: ") != std::string::npos);
    }
  }));
}

}  // namespace
}  // namespace apex_hooks

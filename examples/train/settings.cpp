#include "settings.h"

#include <algorithm>
#include <cmath>
#include <sstream>
#include <string_view>
#include <vector>

#include <boost/program_options.hpp>
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <apex_hooks/program_options.h>

namespace train {
namespace {

namespace po = boost::program_options;

/// The sizes of configs/tiny.yaml.
constexpr Config kTiny = {.d_model = 64,
                          .n_layers = 6,
                          .n_heads_q = 4,
                          .n_heads_kv = 2,
                          .d_head = 16,
                          .d_kv_compressed = 16,
                          .d_q_compressed = 24,
                          .d_head_rope = 8,
                          .d_ffn = 128,
                          .vocab_size = 1000,
                          .max_seq_len = 256,
                          .local_window = 64,
                          .moe = {.n_experts = 4},
                          .skip_gate = {.hidden_dim = 16}};

constexpr std::int64_t kLargestFlag = 1'000'000'000;

/// The value of a flag that counts something.
template <class Integer>
po::typed_value<Integer>* count(const char* flag, Integer& value) {
  return po::value(&value)->value_name("N")->default_value(value)->notifier([flag](Integer given) {
    if (given < 1 || given > kLargestFlag) {
      throw UsageError(fmt::format("--{} must be from 1 to {}, not {}", flag, kLargestFlag, given));
    }
  });
}

po::options_description describe_flags(Settings& to) {
  po::options_description job("Training", 120);
  auto add = job.add_options();
  add("help,h", "show this text");
  add("config", po::value<std::string>()->value_name("FILE"), "the model's sizes, as YAML (default: a tiny model)");
  add("data", po::value(&to.data)->value_name("FILE"), "train on these bytes (default: a short built-in text)");
  add("steps", count("steps", to.steps), "optimizer steps");
  add("batch", count("batch", to.batch), "sequences per step, over the whole job");
  add("seq-len", count("seq-len", to.seq_len), "tokens per sequence");
  add("accumulate", count("accumulate", to.accumulate), "forward and backward passes per step");
  add("checkpoint", po::bool_switch(&to.checkpoint), "recompute each block in backward");
  add("lr", po::value(&to.lr)->value_name("X")->default_value(to.lr, fmt::to_string(to.lr)), "peak learning rate");
  add("seed", po::value(&to.seed)->value_name("N")->default_value(to.seed), "for the weights and the data order");
  add("device", po::value<std::string>()->value_name("cpu|cuda")->default_value("cpu"), "cuda multiplies in bfloat16");
  add("losses", po::value(&to.losses)->value_name("FILE"), "write every step's loss here, in full precision");

  po::options_description layout("Layout (the ranks left over are data parallel)", 120);
  add = layout.add_options();
  add("tp", count("tp", to.degrees.tensor), "split the heads, the FFN width and the vocabulary over N ranks");
  add("pp", count("pp", to.degrees.pipeline), "split the layers into N pipeline stages");
  add("ep", count("ep", to.degrees.expert), "split the routed experts over N ranks");
  add("fsdp", po::bool_switch(&to.degrees.fsdp), "shard each matrix over the ranks that would hold copies of it");
  add("micro-batches", count("micro-batches", to.micro_batches), "in a pass (with --pp, by default, up to 4 a stage)");

  po::options_description all(120);
  all.add(job).add(layout).add(apex_hooks::options_description());
  return all;
}

po::variables_map parse(int argc, char** argv, const po::options_description& flags) try {
  constexpr int kWholeNames = po::command_line_style::default_style & ~po::command_line_style::allow_guessing;
  const auto parsed = po::command_line_parser(argc, argv).options(flags).style(kWholeNames).run();
  if (const auto stray = po::collect_unrecognized(parsed.options, po::include_positional); !stray.empty()) {
    throw po::unknown_option(stray.front());
  }
  po::variables_map values;
  po::store(parsed, values);
  po::notify(values);
  return values;
} catch (const po::error& error) {
  throw UsageError(fmt::format("{} (see train --help)", error.what()));
}

/// Throws unless the layout divides both the ranks and the model, showing every factor that does not.
void require_layout_fits(const Degrees& degrees, const Config& model, int ranks) {
  std::vector<std::string> faults;
  if (degrees.data * degrees.tensor * degrees.pipeline * degrees.expert != ranks) {
    faults.push_back(fmt::format("--tp {} x --pp {} x --ep {} does not divide the number of ranks, {}", degrees.tensor,
                                 degrees.pipeline, degrees.expert, ranks));
  }
  const auto must_divide = [&](std::string_view flag, int degree, std::string_view key, std::int64_t size) {
    if (size % degree != 0) faults.push_back(fmt::format("{} {} does not divide {} {}", flag, degree, key, size));
  };
  must_divide("--tp", degrees.tensor, "n_heads_q", model.n_heads_q);
  must_divide("--tp", degrees.tensor, "n_heads_kv", model.n_heads_kv);
  must_divide("--tp", degrees.tensor, "d_ffn", model.d_ffn);
  must_divide("--pp", degrees.pipeline, "n_layers", model.n_layers);
  if (degrees.tensor > model.vocab_size) {
    faults.push_back(fmt::format("--tp {} is more than vocab_size {}", degrees.tensor, model.vocab_size));
  }
  if (has_experts(model)) {
    must_divide("--ep", degrees.expert, "n_experts", model.moe.n_experts);
  } else if (degrees.expert > 1) {
    faults.push_back(fmt::format("--ep {} has nothing to split: no layer has experts", degrees.expert));
  }
  if (!faults.empty()) throw UsageError(fmt::format("the layout does not fit\n  {}", fmt::join(faults, "\n  ")));
}

/// Parts of the batch may be uneven, but none may be empty.
void split_batch(Settings& settings, bool choose_micro_batches) {
  const Degrees& degrees = settings.degrees;
  const std::int64_t fewest_in_a_pass = settings.batch / degrees.replicas() / settings.accumulate;
  if (choose_micro_batches && degrees.pipeline > 1) {
    settings.micro_batches = std::clamp<std::int64_t>(fewest_in_a_pass, 1, std::int64_t{4} * degrees.pipeline);
  }
  if (fewest_in_a_pass < settings.micro_batches) {
    throw UsageError(
        fmt::format("--batch {} is too few sequences for {} data parallel x --ep {} x --accumulate {} x "
                    "--micro-batches {}: each part needs one",
                    settings.batch, degrees.data, degrees.expert, settings.accumulate, settings.micro_batches));
  }
}

}  // namespace

Settings read_settings(int argc, char** argv, int ranks) {
  Settings settings;
  const po::options_description flags = describe_flags(settings);
  const po::variables_map values = parse(argc, argv, flags);
  if (values.count("help") != 0) {
    std::ostringstream text;
    text << "Trains APEX-1 on bytes of text.\n\n  [mpirun -np N] train [FLAGS]\n" << flags;
    throw Help(text.str());
  }

  const auto device = values["device"].as<std::string>();
  if (device != "cpu" && device != "cuda") throw UsageError(fmt::format("--device is cpu or cuda, not '{}'", device));
  settings.cuda = device == "cuda";
  if (!std::isfinite(settings.lr) || settings.lr < 0) {
    throw UsageError(fmt::format("--lr must be a finite number from 0 up, not {}", settings.lr));
  }

  settings.hooks = apex_hooks::options_from(values);
  settings.model = kTiny;
  if (values.count("config") != 0) {
    const auto file = values["config"].as<std::string>();
    settings.model = apex_hooks::read_apex1_config(file);
    if (settings.hooks.model_config.empty()) settings.hooks.model_config = file;
  }
  if (settings.seq_len > settings.model.max_seq_len) {
    throw UsageError(fmt::format("--seq-len {} is more than the model's max_seq_len, {}", settings.seq_len,
                                 settings.model.max_seq_len));
  }

  Degrees& degrees = settings.degrees;
  degrees.data = ranks / degrees.tensor / degrees.pipeline / degrees.expert;
  require_layout_fits(degrees, settings.model, ranks);
  split_batch(settings, values["micro-batches"].defaulted());
  return settings;
}

}  // namespace train

#include "launch/command/estimate_output.h"

#include <cmath>

#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include "common/names.h"
#include "launch/command/numbers.h"

namespace apex_hooks::command {
namespace {

using Json = nlohmann::ordered_json;

/// The largest error that benchmarks/activation_error.py finds, rounded up.
constexpr double kActivationError = 0.25;

template <class T>
Json or_null(const std::optional<T>& value) {
  return value ? Json(*value) : Json();
}

Json to_json(const Cost& cost, Batch batch) {
  return {{"parameters", {{"total", cost.parameters}, {"active", cost.active()}, {"idle", cost.idle}}},
          {"forward",
           {{"linear", json_number(cost.linear)},
            {"attention", json_number(cost.attention)},
            {"masked", json_number(cost.masked)},
            {"elementwise", json_number(cost.elementwise)},
            {"per_token", json_number(cost.forward() / batch.tokens())}}}};
}

Json memory_json(const EstimateOutput& output) {
  const auto bytes = [](double amount) { return json_number(std::round(amount)); };
  const Memory& memory = output.memory;
  return {{"weights", bytes(memory.weights)},
          {"gradients", bytes(memory.gradients)},
          {"optimizer", bytes(memory.optimizer)},
          {"activations", bytes(memory.activations)},
          {"activations_approximate", true},
          {"activations_error", kActivationError},
          {"total", bytes(memory.training())},
          {"kv_cache", bytes(memory.kv_cache)},
          {"device", output.device_memory ? bytes(*output.device_memory) : Json()},
          {"fits", or_null(output.fits())}};
}

std::string in_flops(WideCount flops) {
  if (flops == 0) return "-";
  constexpr std::string_view kPrefixes = " kMGTPEZY";
  std::size_t power = 0;
  for (; flops >= 999.995L && power + 1 < kPrefixes.size(); ++power) flops /= 1000;
  return fmt::format("{:.2f} {}", flops, kPrefixes[power]);
}

std::string in_bytes(double bytes) {
  return bytes < 0x1p30 ? fmt::format("{:.2f} MiB", bytes / 0x1p20) : fmt::format("{:.2f} GiB", bytes / 0x1p30);
}

constexpr std::string_view kRow = "{:<10}{:>19}{:>19}{:>12}{:>12}{:>12}{:>14}\n";

void print_heading(std::string_view first) {
  fmt::print("\n{:52}{:-^46}\n", "", " forward FLOPs ");
  fmt::print(kRow, first, "parameters", "active", "linear", "attention", "masked", "elementwise");
}

void print_row(std::string_view name, const Cost& cost) {
  fmt::print(kRow, name, with_commas(cost.parameters), with_commas(cost.active()), in_flops(cost.linear),
             in_flops(cost.attention), in_flops(cost.masked), in_flops(cost.elementwise));
}

void print_memory(const EstimateOutput& output) {
  const Parallelism& ranks = output.parallelism;
  const Memory& memory = output.memory;
  const auto line = [](std::string_view name, double bytes, std::string_view note = "") {
    fmt::print("  {:<12}{:>14}{}{}\n", name, in_bytes(bytes), note.empty() ? "" : "  ", note);
  };
  fmt::print("\nMemory per rank: {}, Adam, data {} x tensor {} x pipeline {}, expert {}, ZeRO {}{}\n", output.dtype,
             ranks.data, ranks.tensor, ranks.pipeline, ranks.expert, ranks.zero,
             ranks.checkpoint ? ", checkpointed" : "");
  line("weights", memory.weights);
  line("gradients", memory.gradients);
  line("optimizer", memory.optimizer);
  line("activations", memory.activations,
       fmt::format("an approximation: within {:.0f}% of live CPU runs", 100 * kActivationError));
  const auto fits = output.fits();
  line("total", memory.training(),
       fits ? fmt::format("{} in {}", *fits ? "fits" : "does not fit", in_bytes(*output.device_memory)) : "");
  line("KV cache", memory.kv_cache, "in generation; not in the total");
}

}  // namespace

void print_json(const EstimateOutput& output, bool by_layer) {
  const Cost total = output.estimate.total();
  const auto& utilisation = output.utilisation;
  Json json = {
      {"model_type", output.model.family}, {"seq_len", output.batch.seq_len}, {"batch", output.batch.sequences}};
  json.update(to_json(total, output.batch));
  json["training"] = {{"model", json_number(total.training())}, {"masked", json_number(total.training_masked())}};
  json["devices"] = output.devices();
  json["peak_tflops"] = output.peak ? Json(*output.peak / 1e12) : Json();
  json["mfu"] = utilisation ? Json(utilisation->mfu) : Json();
  json["mfu_full_attention"] = utilisation ? Json(utilisation->mfu_full_attention) : Json();
  json["days"] = or_null(output.days);
  json["memory"] = memory_json(output);
  for (std::size_t i = 0; i < kComponentNames.size(); ++i) {
    json["components"][std::string(kComponentNames[i])] = to_json(output.estimate.components[i], output.batch);
  }
  if (by_layer) {
    for (const Cost& layer : output.estimate.layers) json["layers"].push_back(to_json(layer, output.batch));
  }
  fmt::print("{}\n", json.dump(2));
}

void print_tables(const EstimateOutput& output, bool by_layer) {
  const Cost total = output.estimate.total();
  const Batch batch = output.batch;
  fmt::print("{}: {} parameters, {} active, {}; {} of {}\n", output.model.family, abbreviated(total.parameters),
             abbreviated(total.active()), plural(std::ssize(output.model.layers), "layer"),
             plural(batch.sequences, "sequence"), plural(batch.seq_len, "token"));
  print_heading("component");
  for (std::size_t i = 0; i < kComponentNames.size(); ++i) {
    const Cost& cost = output.estimate.components[i];
    if (cost.parameters > 0 || cost.linear + cost.elementwise > 0) print_row(kComponentNames[i], cost);
  }
  print_row("total", total);
  if (by_layer) {
    print_heading("layer");
    for (std::size_t i = 0; const Cost& layer : output.estimate.layers) print_row(fmt::to_string(i++), layer);
  }

  const auto line = [&](std::string_view name, WideCount flops) {
    fmt::print("  {:<12}{:>10}FLOPs{:>12}FLOPs a token\n", name, in_flops(flops), in_flops(flops / batch.tokens()));
  };
  fmt::print("\nModel FLOPs (linear and attention)\n");
  line("forward", total.forward());
  line("training", total.training());
  print_memory(output);

  if (output.utilisation || output.days) {
    fmt::print("\nOn {} of {:g} TFLOP/s\n", plural(output.devices(), "device"), *output.peak / 1e12);
  }
  if (const auto& used = output.utilisation) {
    fmt::print("  MFU {:.2f}%, or {:.2f}% with full attention\n", 100 * used->mfu, 100 * used->mfu_full_attention);
  }
  if (output.days) fmt::print("  {:.4g} days of training\n", *output.days);
}

}  // namespace apex_hooks::command

// apex-hooks estimate: parameters, FLOPs and memory from a config, and what they mean on given hardware.
#include <algorithm>
#include <vector>

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <apex_hooks/devices.h>
#include <apex_hooks/finding.h>

#include "common/names.h"
#include "launch/command/command.h"
#include "launch/command/estimate_output.h"
#include "launch/command/numbers.h"

namespace apex_hooks::command {
namespace {

/// A number that was not given stays 0, which no flag accepts.
struct Request {
  Batch batch;
  Parallelism ranks;
  std::int64_t zero = 0;
  std::int64_t devices = 0;
  std::string dtype = "bf16";
  std::string device;
  double peak_tflops = 0;
  double memory_gib = 0;
  double tokens_per_second = 0;
  double tokens = 0;
  double mfu = 0;
  bool json = false;
  bool by_layer = false;
  bool list_devices = false;
};

po::options_description options_for(Request& request) {
  po::options_description options(kHelpWidth);
  add_count(options, "seq-len", request.batch.seq_len, "tokens in a sequence");
  add_count(options, "batch", request.batch.sequences, "sequences; for memory, one rank's micro-batch");
  options.add_options()("layers", po::bool_switch(&request.by_layer), "also show each layer");
  options.add_options()("json", po::bool_switch(&request.json), "print exact figures, as JSON");
  options.add_options()("device", po::value(&request.device)->value_name("NAME"),
                        "a GPU's whole name, as nvidia-smi gives it");
  options.add_options()("list-devices", po::bool_switch(&request.list_devices), "show the names that are known");
  add_amount(options, "peak-tflops", request.peak_tflops, "one device's dense peak, in place of the table's");
  add_amount(options, "memory-gib", request.memory_gib, "one device's memory, in place of the table's");
  add_count(options, "devices", request.devices, "in the whole job (default: tp x pp x ep)");
  add_amount(options, "tokens-per-second", request.tokens_per_second, "the whole job's speed; gives the MFU");
  add_amount(options, "tokens", request.tokens, "to train on, such as 15e12; with --mfu, gives the days");
  add_amount(options, "mfu", request.mfu, "a fraction, such as 0.4");
  constexpr std::int64_t kMostRanks = 1 << 20;
  add_count(options, "tp", request.ranks.tensor, "tensor-parallel ranks", 1, kMostRanks);
  add_count(options, "pp", request.ranks.pipeline, "pipeline stages", 1, kMostRanks);
  add_count(options, "ep", request.ranks.expert, "data-parallel ranks that share out the experts", 1, kMostRanks);
  add_count(options, "zero", request.zero, "shard: 1 the optimizer, 2 gradients too, 3 weights too", 0, 3);
  options.add_options()("dtype", po::value(&request.dtype)->value_name("T")->default_value(request.dtype),
                        "bf16, fp16, fp32 or tf32");
  options.add_options()("checkpoint", po::bool_switch(&request.ranks.checkpoint), "layers are run again in backward");
  return options;
}

Arithmetic arithmetic_of(const std::string& dtype) {
  for (const Arithmetic known : {Arithmetic::bf16, Arithmetic::fp16, Arithmetic::fp32, Arithmetic::tf32}) {
    if (kArithmeticNames[static_cast<std::size_t>(known)] == dtype) return known;
  }
  throw UsageError(fmt::format("--dtype is '{}'; expected bf16, fp16, fp32 or tf32", dtype));
}

Parallelism parallelism_of(const Request& request, Arithmetic arithmetic) {
  Parallelism ranks = request.ranks;
  const std::int64_t replica = ranks.tensor * ranks.pipeline;
  if (request.devices % (replica * ranks.expert) != 0) {
    throw UsageError(fmt::format("--devices {} is not a multiple of --tp {} x --pp {} x --ep {}", request.devices,
                                 ranks.tensor, ranks.pipeline, ranks.expert));
  }
  ranks.data = request.devices > 0 ? request.devices / replica : ranks.expert;
  ranks.zero = static_cast<int>(request.zero);
  ranks.element_bytes = arithmetic == Arithmetic::bf16 || arithmetic == Arithmetic::fp16 ? 2 : 4;
  return ranks;
}

[[noreturn]] void refuse_device(const std::string& name) {
  std::vector<std::string> all;
  std::vector<std::string> holding_it;
  for (const DeviceSpec& device : known_devices()) {
    all.emplace_back(device.name);
    if (device.name.find(name) != std::string_view::npos) holding_it.emplace_back(device.name);
  }
  throw UsageError(fmt::format("no device is called '{}'; give a whole name, such as '{}', or --peak-tflops", name,
                               fmt::join(nearest_names(name, holding_it.empty() ? all : holding_it), "' or '")));
}

void add_hardware(const Request& request, Arithmetic arithmetic, EstimateOutput& output) {
  if (const auto device = find_device(request.device)) {
    output.peak = device->peaks[arithmetic];
    output.device_memory = device->memory_bytes;
  } else if (!request.device.empty() && request.peak_tflops == 0) {
    refuse_device(request.device);
  }
  if (request.peak_tflops > 0) output.peak = request.peak_tflops * 1e12;
  if (request.memory_gib > 0) output.device_memory = request.memory_gib * 0x1p30;
}

void add_speed(const Request& request, EstimateOutput& output) {
  if (request.mfu > 1) throw UsageError(fmt::format("--mfu is {}; expected a fraction, such as 0.4", request.mfu));
  if (request.mfu > 0 && request.tokens == 0) throw UsageError("--mfu needs --tokens");
  if (request.tokens > 0 && request.mfu == 0 && request.tokens_per_second == 0) {
    throw UsageError("--tokens needs --mfu or --tokens-per-second");
  }
  if (request.tokens == 0 && request.tokens_per_second == 0) return;
  if (!output.peak) {
    throw UsageError(request.device.empty()
                         ? "a peak is needed: give --device or --peak-tflops"
                         : fmt::format("no {} peak is known for '{}': give --peak-tflops or another --dtype",
                                       request.dtype, request.device));
  }
  const double peak = *output.peak * static_cast<double>(output.devices());
  const Cost total = output.estimate.total();
  if (request.tokens_per_second > 0) {
    output.utilisation = utilisation(total, request.batch, request.tokens_per_second, peak);
    if (output.utilisation->mfu > 1)
      fmt::print(stderr, "apex-hooks estimate: an MFU over 100% is not possible; check --devices and the peak\n");
  }
  if (request.tokens > 0) {
    output.days = training_days(total, request.batch, request.tokens,
                                request.mfu > 0 ? request.mfu : output.utilisation->mfu, peak);
  }
}

}  // namespace

int estimate(Arguments arguments) {
  Request request;
  const Usage usage{
      .synopsis =
          "estimate CONFIG [OPTIONS]\n\nCONFIG is an APEX-1 YAML file, a Hugging Face config.json, or a model's "
          "folder.",
      .examples =
          "  apex-hooks estimate Llama-3.1-8B --seq-len 8192 --json\n"
          "  apex-hooks estimate config.json --device 'NVIDIA H200' --devices 64 --tokens-per-second 5e5\n"
          "  apex-hooks estimate config.json --peak-tflops 989 --devices 512 --tokens 15e12 --mfu 0.4\n"
          "  apex-hooks estimate config.json --device 'NVIDIA H200' --devices 64 --tp 8 --zero 1 --checkpoint",
      .operand = "config"};
  const auto given = parse(arguments, usage, options_for(request));
  if (!given) return 0;
  if (request.list_devices) {
    for (const DeviceSpec& device : known_devices()) fmt::print("{}\n", device.name);
    return 0;
  }
  const auto& configs = given->at("config").as<std::vector<std::string>>();
  if (configs.size() != 1) throw UsageError(fmt::format("expected one CONFIG, and got {}", configs.size()));

  const Arithmetic arithmetic = arithmetic_of(request.dtype);
  EstimateOutput output{
      .batch = request.batch, .parallelism = parallelism_of(request, arithmetic), .dtype = request.dtype};
  add_hardware(request, arithmetic, output);
  output.model = read_model_config(configs.front());
  output.estimate = apex_hooks::estimate(output.model, request.batch);
  add_speed(request, output);
  try {
    output.memory = memory_per_rank(output.model, request.batch, output.parallelism);
  } catch (const CheckError& error) {
    throw UsageError(fmt::format("{}; change --tp, --pp or --ep", error.what()));
  }
  (request.json ? print_json : print_tables)(output, request.by_layer);
  return 0;
}

}  // namespace apex_hooks::command

// A small data-parallel job that can go wrong before its first step in many ways.
#include <csignal>
#include <thread>

#include <fmt/format.h>
#include <mpi.h>
#include <torch/torch.h>

#include <apex_hooks/apex_hooks.h>

#include "tests/jobs/plant.h"

namespace {

using apex_hooks::testing::Plant;
namespace nn = torch::nn;

struct Net : nn::Module {
  explicit Net(const Plant& plant) : first(plant("inner_width") ? 5 : 4, 4) {
    if (plant("no_layers")) return;
    if (!plant("unregistered")) register_module("first", first);
    register_module("second", second);
    if (plant("extra_layer")) register_module("third", nn::Linear(4, 4));
    w = register_parameter("w", torch::randn({8, 4}), !plant("frozen"));

    const torch::NoGradGuard no_grad;
    if (plant("transposed")) w.set_data(w.t().contiguous());
    if (plant("dtype")) w.set_data(w.to(torch::kBFloat16));
    if (plant("one_value")) w[7][3] += 1e-6;
    if (plant("nan")) w[0][0] = std::nan("");
    if (plant("meta")) register_parameter("left_behind", torch::empty({2}, torch::kMeta));
    if (plant.about("copied_shards") && !plant("copied_shards")) w += plant.rank();
    if (plant.about("undeclared_split")) w += plant.rank();
  }

  torch::Tensor forward(const torch::Tensor& x) { return second(first(x)); }

  nn::Linear first;
  nn::Linear second{4, 4};
  torch::Tensor w;
};

apex_hooks::Options options_for(const Plant& plant, int argc, char** argv) {
  auto options = apex_hooks::Options::parse(argc, argv);
  options.enabled = !plant("no_flag") && !plant("no_flag_nor_names");
  options.compare["checkpoint"] = plant("checkpoint") ? "step 900" : "step 1000";
  if (plant("every")) options.every = 2;
  if (plant("log")) options.log = "no/such/folder/run.jsonl";
  if (plant("skip")) options.skip = {"replica"};
  if (plant.about("config_file")) options.model_config = plant("config_file") ? "absent.json" : "";
  options.own_checks.push_back({"disk", [&]() -> apex_hooks::Findings {
                                  if (plant("own_check")) return {{.what = "the scratch disk is full"}};
                                  if (plant("check_throws")) throw std::runtime_error("no such mount");
                                  if (plant("check_hangs")) std::this_thread::sleep_for(std::chrono::hours(1));
                                  if (plant("check_dies")) std::raise(SIGKILL);
                                  return {};
                                }});
  return options;
}

apex_hooks::Layout layout_for(const Plant& plant, int ranks) {
  apex_hooks::Layout layout({{"data", ranks}, {"tensor", plant("layout_size") ? 2 : 1}});
  if (plant.about("copied_shards") || (plant.about("undeclared_split") && !plant("undeclared_split")))
    layout.split("w", "data");
  if (plant.about("glob")) layout.split(plant("glob") ? "secnd.*" : "second.*", "tensor");
  return layout;
}

void probe(const Plant& plant, Net& net, apex_hooks::ShapeCheck& check) {
  if (plant("probe_throws")) throw std::runtime_error("out of memory in the probe");
  if (plant.about("probe_throws")) MPI_Barrier(MPI_COMM_WORLD);  // as a tensor-parallel forward would
  const torch::Tensor prediction = net.forward(torch::ones({4, 4})).sum(1, /*keepdim=*/plant("broadcast"));
  check.expect("target", torch::ones({4}), "batch");
  check.expect("prediction", prediction, "batch");
}

// The job's own traffic, which a rank without the hooks reaches while the rest are still at the roll call.
void reduce_own_values(int ranks) {
  int sum = 1;
  MPI_Request request = MPI_REQUEST_NULL;
  MPI_Iallreduce(MPI_IN_PLACE, &sum, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD, &request);
  MPI_Wait(&request, MPI_STATUS_IGNORE);
  fmt::print("{}\n", sum == ranks ? "trained" : "corrupted");
}

void train(const Plant& plant, int argc, char** argv) {
  int ranks = 0;
  MPI_Comm_size(MPI_COMM_WORLD, &ranks);
  torch::manual_seed(plant("seed") ? 2 : 1);
  torch::set_num_threads(plant("threads") ? 4 * static_cast<int>(std::thread::hardware_concurrency()) : 1);
  Net net(plant);
  const torch::optim::SGD optimizer(plant("optimizer") ? net.second->parameters() : net.parameters(), 0.1);
  if (plant("launcher")) setenv("OMPI_COMM_WORLD_SIZE", "4", 1);

  auto hooks = apex_hooks::attach(apex_hooks::Model(net).optimizer(optimizer), options_for(plant, argc, argv),
                                  layout_for(plant, ranks));
  if (plant("no_flag_nor_names")) MPI_Barrier(MPI_COMM_WORLD);
  if (plant("other_call")) hooks.rebind(net);
  hooks.verify_shapes({}, [&](apex_hooks::ShapeCheck& check) { probe(plant, net, check); });
  hooks.verify_batch(torch::full({4}, plant("same_batch") ? 0 : plant.rank()));
  reduce_own_values(ranks);
}

}  // namespace

// Stands in front of MPI's name service, which srun does not have.
extern "C" int MPI_Publish_name(const char* service_name, MPI_Info info, const char* port_name) {
  return std::getenv("NO_NAME_SERVICE") != nullptr ? MPI_ERR_SERVICE : PMPI_Publish_name(service_name, info, port_name);
}

// NOLINTNEXTLINE(bugprone-exception-escape)
int main(int argc, char** argv) {
  MPI_Init(&argc, &argv);
  const Plant plant(argv);
  if (std::getenv("NO_CATCH") != nullptr) train(plant, argc, argv);
  int status = 0;
  try {
    train(plant, argc, argv);
  } catch (const apex_hooks::CheckError& error) {
    fmt::print("stopped {:x}\n", std::hash<std::string>()(error.what()));
    if (!error.printed()) fmt::print(stderr, "{}\n", error.what());
    status = 1;
  }
  std::fflush(stdout);
  MPI_Finalize();
  return status;
}

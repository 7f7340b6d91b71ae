// A small data-parallel job that can go wrong in many ways once it trains. STEPS and STEP_MS set its length and pace,
// and FAULT_STEP when the fault strikes. Each rank ends by printing a hash of its losses' bits.
#include <csignal>
#include <filesystem>
#include <locale>
#include <thread>

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/file.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <torch/torch.h>
#include <unistd.h>

#include <apex_hooks/apex_hooks.h>
#include <apex_hooks/mpi.h>

#include "tests/jobs/plant.h"

namespace {

using apex_hooks::testing::Plant;

int setting(const char* name, int otherwise) {
  const char* value = std::getenv(name);
  return value != nullptr ? std::stoi(value) : otherwise;
}

int fault_step() { return setting("FAULT_STEP", 40); }

void sleep_ms(int milliseconds) { std::this_thread::sleep_for(std::chrono::milliseconds(milliseconds)); }

struct DecimalComma : std::numpunct<char> {
  char do_decimal_point() const override { return ','; }
  char do_thousands_sep() const override { return '.'; }
  std::string do_grouping() const override { return "\3"; }
};

void start_mpi(const Plant& plant, int& argc, char**& argv) {
  int provided = 0;
  if (plant.about("no_mpi_of_its_own") || plant.about("self")) return;
  if (plant.about("init_mpi")) {
    apex_hooks::init_mpi(argc, argv);
  } else {
    MPI_Init_thread(&argc, &argv, plant.about("serialized") ? MPI_THREAD_SERIALIZED : MPI_THREAD_SINGLE, &provided);
  }
}

bool is_synchronous(const Plant& plant) {
  return !plant.about("no_mpi_of_its_own") && !plant.about("self") && !plant.about("fewer_steps") &&
         !plant.about("behind") && !plant.about("subset");
}

apex_hooks::Options options_for(const Plant& plant, int argc, char** argv) {
  auto options = apex_hooks::Options::parse(argc, argv);
  if (!is_synchronous(plant)) options.skip = {"divergence"};
  if (plant("callback_throws"))
    options.callbacks = {[](const auto& /*record*/) { throw std::runtime_error("no server"); }};
  if (plant("callback_blocks")) options.callbacks = {[](const auto& /*record*/) { sleep_ms(60'000); }};
  return options;
}

// Puts a pipe in the place of stdout, and returns the end that reads.
int pipe_from_stdout() {
  std::array<int, 2> ends{};
  std::ignore = pipe2(ends.data(), O_NONBLOCK);
  dup2(ends[1], STDOUT_FILENO);
  return ends[0];
}

void multiply_ones() {
  if (torch::mm(torch::ones({2, 3}), torch::ones({3, 4})).sum().item<int>() != 24) std::abort();
}

// As a data loader does. The child has a copy of the hooks, and none of their threads.
void fork_a_worker(apex_hooks::Hooks& hooks) {
  if (fork() == 0) {
    multiply_ones();
    hooks.step({.tokens = 1000});
    hooks.finish();
    std::exit(0);
  }
  int status = 0;
  if (wait(&status) < 0 || status != 0) throw std::runtime_error("the worker failed");
}

// What strikes once, in the middle of a step.
void strike(const Plant& plant, torch::nn::Linear& model) {
  if (plant("drift")) model->bias.data()[3] += 1;
  if (plant("hang")) sleep_ms(3000);
  if (plant("throw")) throw std::runtime_error("a bad batch");
  if (plant("exit")) std::exit(3);
  if (plant("sigterm")) std::raise(SIGTERM);
  if (plant("sigkill")) std::raise(SIGKILL);
  if (plant("log_removed")) std::ignore = std::system("rm -r logs");  // NOLINT(bugprone-command-processor)
  // As a job that shares the log does, if it is stopped while it writes.
  if (plant("log_blocks")) flock(open("run.jsonl", O_RDONLY), LOCK_EX);
  if (plant("disk_full")) {
    std::signal(SIGXFSZ, SIG_IGN);
    const rlimit limit{std::filesystem::file_size("run.jsonl") + 100, RLIM_INFINITY};
    setrlimit(RLIMIT_FSIZE, &limit);
  }
  if (plant("stdout_closed")) close(pipe_from_stdout());
  if (plant("stdout_blocks")) {
    pipe_from_stdout();
    while (write(STDOUT_FILENO, "full", 4) > 0) {
    }
  }
}

void update(const Plant& plant, torch::nn::Linear& model) {
  for (const torch::Tensor& weight : model->parameters()) {
    if (is_synchronous(plant)) {
      MPI_Allreduce(MPI_IN_PLACE, weight.grad().data_ptr(), static_cast<int>(weight.numel()), MPI_FLOAT, MPI_SUM,
                    MPI_COMM_WORLD);
    }
    weight.data() -= 0.01 * weight.grad();
  }
}

using Attach = std::function<apex_hooks::Hooks()>;

void before_step(const Plant& plant, int step, apex_hooks::Hooks& hooks, const Attach& attach) {
  if (step == fault_step() && (plant("in_turn") || plant("late"))) {
    hooks.finish();
    hooks = attach();
  }
  if (step % 10 == 0 && plant("fork")) fork_a_worker(hooks);
}

std::size_t train(const Plant& plant, apex_hooks::Hooks& hooks, torch::nn::Linear& model, const Attach& attach) {
  torch::manual_seed(plant.rank());
  std::string losses;
  if (plant("behind")) MPI_Barrier(MPI_COMM_WORLD);  // until the others have taken all their steps
  for (int step = 1; step <= (plant("fewer_steps") ? fault_step() : setting("STEPS", 100)); ++step) {
    sleep_ms(setting("STEP_MS", 0) + (step >= fault_step() && plant("slow") ? 40 : 0));
    before_step(plant, step, hooks, attach);
    model->zero_grad();
    const torch::Tensor loss = model(torch::randn({8, 16})).square().mean();
    loss.backward();
    if (step == fault_step()) strike(plant, model);
    update(plant, model);
    losses += fmt::format("{:a}", loss.item<float>());
    if (step == fault_step() && plant("dies_of_nan")) {
      hooks.step({.loss = std::nan("")});
      throw std::runtime_error("giving up");
    }
    hooks.log(plant.rank() == 0 ? "accuracy" : "lr", plant.rank() == 0 ? 0.5 : 0.1);
    hooks.step({.tokens = 8, .loss = step >= fault_step() && plant("nan_loss") ? loss * std::nan("") : loss});
  }
  if (plant.about("behind") && !plant("behind")) MPI_Barrier(MPI_COMM_WORLD);
  return std::hash<std::string>()(losses);
}

void run(const Plant& plant, int argc, char** argv) {
  apex_hooks::Layout layout;
  if (plant.about("subset")) {
    MPI_Comm trainers = MPI_COMM_NULL;
    MPI_Comm_split(MPI_COMM_WORLD, plant("subset") ? MPI_UNDEFINED : 0, 0, &trainers);
    if (plant("subset")) return;
    layout = apex_hooks::layout_of(trainers, {{"data", trainers}});
  }
  torch::manual_seed(plant.about("self") ? plant.rank() : 0);
  torch::nn::Linear model(16, 16);
  const auto options = options_for(plant, argc, argv);
  const auto attach = [&] { return apex_hooks::attach(*model, options, layout); };
  std::jthread loader;
  if (plant("late")) {
    loader = std::jthread([](const std::stop_token& stop) {
      while (!stop.stop_requested()) multiply_ones();
    });
  }
  apex_hooks::Hooks hooks = plant("late") ? apex_hooks::Hooks() : attach();
  apex_hooks::Hooks second = plant("at_once") ? attach() : apex_hooks::Hooks();
  fmt::print(stderr, "rank {} losses {:x}\n", plant.rank(), train(plant, hooks, model, attach));
  second.step();
  if (plant.about("finalize_first")) MPI_Finalize();
  if (plant.about("no_mpi_of_its_own")) std::exit(0);
}

}  // namespace

// NOLINTNEXTLINE(bugprone-exception-escape)
int main(int argc, char** argv) {
  const Plant plant(argv);
  if (plant("locale")) std::locale::global(std::locale(std::locale::classic(), new DecimalComma));
  if (plant("named_locale")) std::locale::global(std::locale(""));  // C's functions follow a locale that has a name
  torch::set_num_threads(1);
  start_mpi(plant, argc, argv);
  try {
    run(plant, argc, argv);
  } catch (const std::runtime_error& error) {
    fmt::print(stderr, "{}\n", error.what());
    return 3;
  }
  if (!plant.about("finalize_first") && !plant.about("init_mpi") && !plant.about("self")) MPI_Finalize();
}

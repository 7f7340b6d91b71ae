// A job that knows nothing of the hooks: unedited_job OPTIMIZER [HABIT...]. It trains two layers, 16 to 32 to 4, on 8
// rows a step, and prints a sum of its weights.
#include <csignal>
#include <cstdlib>
#include <set>
#include <thread>

#include <fmt/format.h>
#include <mpi.h>
#include <sys/wait.h>
#include <torch/torch.h>
#include <unistd.h>

namespace {

namespace optim = torch::optim;

constexpr int kSteps = 6;

std::unique_ptr<optim::Optimizer> make(const std::string& name, const std::vector<at::Tensor>& weights) {
  if (name == "adagrad") return std::make_unique<optim::Adagrad>(weights);
  if (name == "adam") return std::make_unique<optim::Adam>(weights);
  if (name == "adamw") return std::make_unique<optim::AdamW>(weights);
  if (name == "lbfgs") return std::make_unique<optim::LBFGS>(weights, optim::LBFGSOptions(0.01).max_iter(1));
  if (name == "rmsprop") return std::make_unique<optim::RMSprop>(weights);
  return std::make_unique<optim::SGD>(weights, name == "still" ? 0.0 : 0.01);
}

class Job {
 public:
  Job(std::string optimizer, std::set<std::string> habits) : name_(std::move(optimizer)), habits_(std::move(habits)) {}

  int run() {
    net_->to(device());
    if (has("mpi")) start_mpi();
    if (!has("late_optimizer")) optimizer_ = make(name_, net_->parameters());
    if (has("late_mpi")) start_mpi();
    torch::manual_seed(rank_ + 1);

    // Each rank waits for the one before it to take all its steps.
    if (has("in_turn") && rank_ > 0) MPI_Recv(nullptr, 0, MPI_INT, rank_ - 1, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    const auto train = [&] {
      for (int i = 1; i <= kSteps && !has(fmt::format("idle{}", rank_)); ++i) step(i);
    };
    has("thread") ? std::thread(train).join() : train();
    if (has("in_turn") && rank_ + 1 < ranks_) MPI_Send(nullptr, 0, MPI_INT, rank_ + 1, 0, MPI_COMM_WORLD);

    fmt::print(stderr, "rank {} weights {:a}\n", rank_, net_->parameters()[0].sum().item<double>());
    if (has("terminate")) std::raise(SIGTERM);
    if (has("exit")) std::exit(7);
    if (has("mpi") || has("late_mpi")) has("serialized") ? std::atexit([] { MPI_Finalize(); }) : MPI_Finalize();
    return 0;
  }

 private:
  bool has(const std::string& habit) const { return habits_.contains(habit); }
  at::Device device() const { return has("cuda") ? at::kCUDA : at::kCPU; }

  void start_mpi() {
    int provided = 0;
    has("serialized") ? MPI_Init_thread(nullptr, nullptr, MPI_THREAD_SERIALIZED, &provided)
                      : MPI_Init(nullptr, nullptr);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank_);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks_);
  }

  at::Tensor backward() {
    net_->zero_grad();
    const at::Tensor loss = net_->forward(torch::randn({8, 16}, device())).square().mean();
    loss.backward();
    if (!has("reduce")) return loss;
    for (const at::Tensor& weight : net_->parameters()) {
      MPI_Allreduce(MPI_IN_PLACE, weight.grad().data_ptr(), static_cast<int>(weight.numel()), MPI_FLOAT, MPI_SUM,
                    MPI_COMM_WORLD);
    }
    return loss;
  }

  void step(int number) {
    if (name_ == "lbfgs") {
      optimizer_->step([&] { return backward(); });
      return;
    }
    backward();
    if (!optimizer_ || has("rebuild")) optimizer_ = make(name_, net_->parameters());
    optimizer_->step();
    if (has("second") && number >= 2) {
      if (!second_) second_ = make("adam", other_->parameters());
      other_(torch::ones({8, 5})).sum().backward();
      second_->step();
    }
    if (number == 3 && has("hang")) std::this_thread::sleep_for(std::chrono::seconds(2));
    if (number == 3 && has("children")) {
      if (fork() == 0) std::exit(0);
      wait(nullptr);
      std::ignore = std::system("echo child $LD_PRELOAD");  // NOLINT(bugprone-command-processor)
    }
  }

  std::string name_;
  std::set<std::string> habits_;
  int rank_ = 0;
  int ranks_ = 1;
  torch::nn::Sequential net_{torch::nn::Linear(16, 32), torch::nn::Tanh(), torch::nn::Linear(32, 4)};
  torch::nn::Linear other_{5, 3};
  std::unique_ptr<optim::Optimizer> optimizer_;
  std::unique_ptr<optim::Optimizer> second_;
};

}  // namespace

// NOLINTNEXTLINE(bugprone-exception-escape)
int main(int argc, char** argv) {
  torch::manual_seed(0);
  torch::set_num_threads(1);
  return Job(argv[1], {argv + 2, argv + argc}).run();
}

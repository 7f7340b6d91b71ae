#include "benchmarks/workloads.h"

#include <barrier>
#include <thread>

#include <torch/torch.h>

namespace apex_hooks::benchmarks {
namespace {

namespace nn = torch::nn;

struct Block : nn::Module {
  Block(std::int64_t width, std::int64_t heads)
      : heads(heads),
        norm1(register_module("norm1", nn::LayerNorm(std::vector{width}))),
        norm2(register_module("norm2", nn::LayerNorm(std::vector{width}))),
        qkv(register_module("qkv", nn::Linear(width, 3 * width))),
        out(register_module("out", nn::Linear(width, width))),
        up(register_module("up", nn::Linear(width, 4 * width))),
        down(register_module("down", nn::Linear(4 * width, width))) {}

  at::Tensor forward(at::Tensor x) {
    const auto parts = qkv(norm1(x)).view({x.size(0), x.size(1), 3, heads, -1}).permute({2, 0, 3, 1, 4}).unbind();
    const at::Tensor mixed = at::scaled_dot_product_attention(parts[0], parts[1], parts[2], {}, 0, /*is_causal=*/true);
    x = x + out(mixed.transpose(1, 2).flatten(2));
    return x + down(at::silu(up(norm2(x))));
  }

  std::int64_t heads;
  nn::LayerNorm norm1, norm2;
  nn::Linear qkv, out, up, down;
};

// A layer as today's language models have it: RMSNorm, rotary positions and a gated FFN, with no biases.
struct DecoderLayer : nn::Module {
  static constexpr std::int64_t kWidth = 32, kHeads = 4, kFfnWidth = 64, kTokens = 16;

  nn::Linear linear(const std::string& name, std::int64_t from, std::int64_t to) {
    return register_module(name, nn::Linear(nn::LinearOptions(from, to).bias(false)));
  }

  static at::Tensor normed(const at::Tensor& x, const at::Tensor& weight) {
    return x * (x.square().mean(-1, /*keepdim=*/true) + 1e-6).rsqrt() * weight;
  }

  at::Tensor rotated(const at::Tensor& x) const {
    const auto halves = x.chunk(2, -1);
    return x * cos + at::cat({-halves[1], halves[0]}, -1) * sin;
  }

  at::Tensor forward(at::Tensor x) {
    at::Tensor h = normed(x, norm1);
    const auto heads = [&](nn::Linear& projection) {
      return projection(h).unflatten(-1, {kHeads, -1}).transpose(1, 2);
    };
    const at::Tensor mixed =
        at::scaled_dot_product_attention(rotated(heads(q)), rotated(heads(k)), heads(v), {}, 0, /*is_causal=*/true);
    x = x + out(mixed.transpose(1, 2).flatten(2));
    h = normed(x, norm2);
    return x + down(at::silu(gate(h)) * up(h));
  }

  nn::Linear q = linear("q", kWidth, kWidth), k = linear("k", kWidth, kWidth), v = linear("v", kWidth, kWidth);
  nn::Linear out = linear("out", kWidth, kWidth), down = linear("down", kFfnWidth, kWidth);
  nn::Linear gate = linear("gate", kWidth, kFfnWidth), up = linear("up", kWidth, kFfnWidth);
  at::Tensor norm1 = register_parameter("norm1", torch::ones({kWidth}));
  at::Tensor norm2 = register_parameter("norm2", torch::ones({kWidth}));
  at::Tensor cos = register_buffer("cos", torch::rand({kTokens, kWidth / kHeads}).cos());
  at::Tensor sin = register_buffer("sin", (1 - cos.square()).sqrt());
};

struct Recurrent : nn::Module {
  at::Tensor forward(const at::Tensor& x) { return std::get<0>(lstm(x)); }
  nn::LSTM lstm = register_module("lstm", nn::LSTM(nn::LSTMOptions(32, 32).num_layers(2)));
};

struct Experts : nn::Module {
  Experts() {
    for (int i = 0; i < 64; ++i) experts.emplace_back(register_module(std::to_string(i), nn::Linear(16, 16)));
  }
  at::Tensor forward(const at::Tensor& x) {
    std::vector<at::Tensor> parts = x.chunk(std::ssize(experts));
    for (std::size_t i = 0; i < parts.size(); ++i) parts[i] = at::silu(experts[i](parts[i]));
    return at::cat(parts);
  }
  std::vector<nn::Linear> experts;
};

template <class Layer, class... Arguments>
nn::Sequential stack_of(int layers, bool with_activation, const Arguments&... arguments) {
  nn::Sequential stack;
  for (int i = 0; i < layers; ++i) {
    stack->push_back(Layer(arguments...));
    if (with_activation) stack->push_back(nn::ReLU());
  }
  return stack;
}

std::pair<nn::Sequential, std::vector<std::int64_t>> model_and_input(const std::string& name) {
  if (name == "transformer") return {stack_of<Block>(4, false, 32, 4), {2, 16, 32}};
  if (name == "decoder") return {stack_of<DecoderLayer>(4, false), {2, DecoderLayer::kTokens, DecoderLayer::kWidth}};
  if (name == "mlp") return {stack_of<nn::Linear>(3, true, 16, 16), {4, 16}};
  if (name == "conv") return {stack_of<nn::Conv2d>(4, true, 16, 16, 3), {4, 16, 20, 20}};
  if (name == "lstm") return {stack_of<Recurrent>(1, false), {32, 8, 32}};
  if (name == "experts") return {stack_of<Experts>(1, false), {256, 16}};
  if (name == "large") return {stack_of<Block>(4, false, 4096, 32), {4, 2048, 4096}};
  throw std::invalid_argument("there is no workload '" + name + "'");
}

// Each thread trains a model of its own, and a step ends when all have taken one.
class Crew {
 public:
  static constexpr int kThreads = 16;

  explicit Crew(at::Device device) {
    for (int i = 0; i < kThreads; ++i) {
      const Workload own = make_workload("transformer", device);
      models_->register_module(std::to_string(i), own.model);
      std::thread([this, own] {
        while (true) {
          turn_.arrive_and_wait();
          own.step();
          turn_.arrive_and_wait();
        }
      }).detach();
    }
  }

  Workload workload() {
    return {models_, [this] {
              turn_.arrive_and_wait();
              turn_.arrive_and_wait();
              return at::Tensor();
            }};
  }

 private:
  std::shared_ptr<nn::Module> models_ = std::make_shared<nn::Module>();
  std::barrier<> turn_{kThreads + 1};
};

}  // namespace

Workload make_workload(const std::string& name, at::Device device) {
  if (name == "threads") return (new Crew(device))->workload();  // its threads never end
  torch::manual_seed(1);
  auto [model, sizes] = model_and_input(name);
  const auto type = device.is_cpu() ? at::kFloat : at::kBFloat16;
  model->to(device, type);
  const at::Tensor input = torch::randn(sizes, at::TensorOptions(device).dtype(type));
  const auto optimizer = std::make_shared<torch::optim::AdamW>(model->parameters(), 1e-6);
  return {model.ptr(), [model = model, input, optimizer]() mutable {
            optimizer->zero_grad();
            at::Tensor loss = model->forward(input).square().mean();
            loss.backward();
            optimizer->step();
            return loss;
          }};
}

}  // namespace apex_hooks::benchmarks

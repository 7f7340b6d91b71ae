#include "parallel/operators.h"

#include <ATen/ATen.h>
#include <torch/csrc/autograd/custom_function.h>

namespace train {
namespace {

using torch::autograd::AutogradContext;
using torch::autograd::variable_list;

struct WithGradient : torch::autograd::Function<WithGradient> {
  struct Saved : torch::CustomClassHolder {
    explicit Saved(Map backward) : backward(std::move(backward)) {}
    Map backward;
  };

  static at::Tensor forward(AutogradContext* context, const at::Tensor& x, const Map& forward, const Map& backward) {
    context->saved_data["backward"] = c10::IValue::make_capsule(c10::make_intrusive<Saved>(backward));
    return forward(x);
  }

  static variable_list backward(AutogradContext* context, const variable_list& gradients) {
    const auto saved = c10::static_intrusive_pointer_cast<Saved>(context->saved_data.at("backward").toCapsule());
    context->saved_data.clear();  // lets go of the tensors that it holds, as built-in operators do
    return {saved->backward(gradients[0]), {}, {}};
  }
};

at::Tensor unchanged(const at::Tensor& x) { return x; }

Map sum_over(const Group& group) {
  return [&group](const at::Tensor& x) {
    at::Tensor total = x.clone(at::MemoryFormat::Contiguous);
    group.sum(total);
    return total;
  };
}

Sizes to_sizes(const at::Tensor& counts) {
  const at::Tensor dense = counts.contiguous();
  return {dense.data_ptr<std::int64_t>(), dense.data_ptr<std::int64_t>() + dense.numel()};
}

at::Tensor exchange(const at::Tensor& rows, const Sizes& sent, const Sizes& received, const Group& group) {
  return with_gradient(
      rows, [&](const at::Tensor& x) { return group.exchange(x, sent, received); },
      [sent, received, &group](const at::Tensor& gradient) { return group.exchange(gradient, received, sent); });
}

/// `rows` holds runs of counts[i][j] rows, ordered by i and then j. Returns the runs ordered by j and then i.
at::Tensor transpose_runs(const at::Tensor& rows, const at::Tensor& counts) {
  if (counts.size(0) == 1 || counts.size(1) == 1) return rows;
  const std::vector<at::Tensor> runs = rows.split_with_sizes(to_sizes(counts));
  std::vector<at::Tensor> reordered;
  for (std::int64_t j = 0; j < counts.size(1); ++j) {
    for (std::int64_t i = 0; i < counts.size(0); ++i) reordered.push_back(runs[i * counts.size(1) + j]);
  }
  return at::cat(reordered);
}

}  // namespace

at::Tensor with_gradient(const at::Tensor& x, const Map& forward, const Map& backward) {
  return WithGradient::apply(x, forward, backward);
}

at::Tensor recomputed(const at::Tensor& x, const Map& block) {
  return with_gradient(x, block, [input = x.detach().requires_grad_(), block](const at::Tensor& gradient) {
    const at::AutoGradMode with_gradients(true);
    block(input).backward(gradient);
    return input.grad();
  });
}

at::Tensor enter_split(const at::Tensor& x, const Group& tensor) {
  return tensor.size() == 1 ? x : with_gradient(x, unchanged, sum_over(tensor));
}

at::Tensor leave_split(const at::Tensor& part, const Group& tensor) {
  return tensor.size() == 1 ? part : with_gradient(part, sum_over(tensor), unchanged);
}

std::pair<at::Tensor, at::Tensor> locate(const at::Tensor& ids, Range range) {
  const at::Tensor place = ids - range.begin;
  const at::Tensor valid = place.clamp(0, range.size - 1);
  return {valid, valid == place};
}

at::Tensor split_cross_entropy(const at::Tensor& logits, const at::Tensor& targets, Range words, const Group& tensor) {
  const at::Tensor scores = logits.flatten(0, -2).to(at::kFloat);
  if (tensor.size() == 1) return at::cross_entropy_loss(scores, targets.flatten(), {}, at::Reduction::Sum);

  // The loss is log(sum(exp(scores))) minus the target's score. Each rank has a part of both terms.
  const auto [place, inside] = locate(targets.flatten(), words);
  const at::Tensor target = scores.gather(1, place.unsqueeze(1)).squeeze(1) * inside;
  const at::Tensor log_sum = scores.logsumexp(1);
  const at::Tensor shift = tensor.max(log_sum);
  const at::Tensor totals = leave_split(at::stack({(log_sum - shift).exp(), target}), tensor);
  return (totals[0].log() + shift - totals[1]).sum();
}

Dispatch::Dispatch(const at::Tensor& counts, const Group& expert) : group_(expert) {
  const at::Tensor leaving = counts.view({expert.size(), -1});
  const Sizes one_each(expert.size(), 1);
  arriving_ = expert.exchange(leaving, one_each, one_each);
  sent_ = to_sizes(leaving.sum(1));
  received_ = to_sizes(arriving_.sum(1));
}

std::vector<at::Tensor> Dispatch::send(const at::Tensor& rows) const {
  const at::Tensor by_expert = transpose_runs(exchange(rows, sent_, received_, group_), arriving_);
  return by_expert.split_with_sizes(to_sizes(arriving_.sum(0)));
}

at::Tensor Dispatch::collect(const std::vector<at::Tensor>& outputs) const {
  return exchange(transpose_runs(at::cat(outputs), arriving_.t()), received_, sent_, group_);
}

}  // namespace train

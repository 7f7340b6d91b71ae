#include "parallel/matrix.h"

#include <array>
#include <random>

#include <ATen/ATen.h>
#include <ATen/CPUGeneratorImpl.h>

#include <apex_hooks/flops.h>

namespace train {
namespace {

at::Generator generator_for(const std::string& seed) {
  std::array<std::uint32_t, 1> mixed{};
  std::seed_seq(seed.begin(), seed.end()).generate(mixed.begin(), mixed.end());
  return at::detail::createCPUGenerator(mixed[0]);
}

at::Tensor own_part(const at::Tensor& whole, std::int64_t dim, const Group& group) {
  const Range part = group.part_of(whole.size(dim));
  return whole.narrow(dim, part.begin, part.size);
}

/// Frees the memory of a `weight` that autograd has saved, and has `fetch` bring it back when backward gets to
/// `result`.
void drop_until_backward(const at::Tensor& weight, const at::Tensor& result, std::function<at::Tensor()> fetch) {
  if (!result.requires_grad()) return;
  weight.storage().unsafeGetStorageImpl()->reset();
  result.register_hook([saved = weight.storage().getWeakStorageImpl(), fetch = std::move(fetch)](const at::Tensor&) {
    const auto storage = saved.lock();
    if (!storage) return;  // a look-up's backward does not read the weight
    const at::Tensor again = fetch();
    storage->set_nbytes(again.storage().nbytes());
    storage->set_data_ptr_noswap(std::move(again.storage().mutable_data_ptr()));
  });
}

}  // namespace

void Matrix::materialize(const Place& place) {
  place_ = place;
  at::Tensor part = at::empty({options_.outputs, options_.inputs});
  part.normal_(0, options_.deviation, generator_for(place.seed));
  if (options_.split != Split::none) part = own_part(part, options_.split == Split::outputs ? 0 : 1, mesh_.tensor);
  rows_ = part.size(0);
  if (sharded()) part = own_part(part, 0, replicas());

  weight_ = register_parameter("weight", at::empty(part.sizes(), mesh_.device).copy_(part));
  if (options_.bias) bias_ = register_parameter("bias", at::full({rows_}, *options_.bias, mesh_.device));
}

at::Tensor Matrix::forward(const at::Tensor& x) const {
  return with_weight([&](const at::Tensor& weight) { return at::linear(x, weight, bias_); });
}

at::Tensor Matrix::look_up(const at::Tensor& ids) const {
  const auto found = locate(ids, mesh_.tensor.part_of(options_.outputs));
  const at::Tensor rows = with_weight([&](const at::Tensor& weight) { return at::embedding(weight, found.first); });
  return leave_split(rows.to(at::kFloat) * found.second.unsqueeze(-1), mesh_.tensor);
}

/// FSDP: the whole weight exists only while an operator uses it, and its gradient goes straight to the shards' owners.
at::Tensor Matrix::with_weight(const Map& use) const {
  if (!sharded()) return use(weight_);

  const auto gather = [this] { return replicas().gather(weight_.detach().to(compute_type(mesh_.device)), rows_); };
  const at::Tensor whole = with_gradient(
      weight_, [&](const at::Tensor& /*shard*/) { return gather(); },
      [this](const at::Tensor& gradient) { return replicas().sum_and_scatter(gradient); });
  apex_hooks::mark_copy(whole, place_.name + ".weight");

  at::Tensor result = use(whole);
  drop_until_backward(whole, result, gather);
  return result;
}

std::vector<Held> Matrix::held() const {
  std::vector<Held> all = {{weight_, {}}};
  if (!sharded()) all[0].copies.push_back(&replicas());
  if (options_.split == Split::none) all[0].copies.push_back(&mesh_.tensor);
  if (bias_.defined()) all.push_back({bias_, {&mesh_.replicas, &mesh_.tensor}});
  return all;
}

}  // namespace train

#include "hooks/model/tensors.h"

#include <map>
#include <utility>

#include "hooks/release.h"

namespace apex_hooks {
namespace {

constexpr std::int64_t kChunkElements = 1 << 20;

void split(const at::Tensor& tensor, const std::function<void(const at::Tensor&)>& visit) {
  if (tensor.numel() <= kChunkElements) return visit(tensor);
  const std::int64_t rows = tensor.size(0);
  const std::int64_t rows_per_chunk = kChunkElements / (tensor.numel() / rows);
  if (rows_per_chunk == 0) {
    for (std::int64_t row = 0; row < rows; ++row) split(tensor.select(0, row), visit);
  } else {
    for (std::int64_t row = 0; row < rows; row += rows_per_chunk) visit(tensor.slice(0, row, row + rows_per_chunk));
  }
}

}  // namespace

std::string dtype_name(at::ScalarType dtype) {
#if APEX_HOOKS_LIBTORCH_SINCE(2, 6)
  return std::string(c10::getDtypeNames(dtype).first);
#else
  static const std::map<at::ScalarType, std::string> in_python = {
      {at::kHalf, "float16"},   {at::kBFloat16, "bfloat16"}, {at::kFloat, "float32"},
      {at::kDouble, "float64"}, {at::kByte, "uint8"},        {at::kChar, "int8"},
      {at::kShort, "int16"},    {at::kInt, "int32"},         {at::kLong, "int64"}};
  return in_python.contains(dtype) ? in_python.at(dtype) : c10::toString(dtype);
#endif
}

const c10::StorageImpl* storage_of(const at::Tensor& tensor) {
  const bool plain = tensor.defined() && tensor.layout() == at::kStrided && tensor.has_storage() && !tensor.is_nested();
  return plain ? tensor.storage().unsafeGetStorageImpl() : nullptr;
}

Extent extent_of(const at::Tensor& tensor) {
  if (tensor.numel() == 0) return {};
  std::int64_t last = tensor.storage_offset();
  for (std::int64_t dim = 0; dim < tensor.dim(); ++dim) last += (tensor.size(dim) - 1) * tensor.stride(dim);
  return {tensor.storage_offset() * tensor.element_size(), (last + 1) * tensor.element_size()};
}

bool has_values(const at::Tensor& tensor) {
  if (tensor.is_meta()) return false;
  const c10::StorageImpl* storage = storage_of(tensor);
  if (!storage || tensor.is_quantized() || tensor.numel() == 0) return true;
  return storage->data() != nullptr && std::cmp_less_equal(extent_of(tensor).end, storage->nbytes());
}

Elements::Elements(const at::Tensor& tensor)
    : address(reinterpret_cast<std::uintptr_t>(tensor.unsafeGetTensorImpl())),
      device(tensor.device()),
      bytes(tensor.numel() * tensor.element_size()) {
  const c10::StorageImpl* storage = storage_of(tensor);
  if (!storage || bytes == 0) {
    owner = tensor.unsafeGetTensorImpl();
    return;
  }
  if (!has_values(tensor)) owner = storage;
  address = reinterpret_cast<std::uintptr_t>(owner ? owner : storage->data()) + extent_of(tensor).begin;
  if (!tensor.is_non_overlapping_and_dense()) {
    gaps = tensor.sizes().vec();
    gaps.insert(gaps.end(), tensor.strides().begin(), tensor.strides().end());
  }
}

void for_each_chunk(const at::Tensor& tensor, const std::function<void(const at::Tensor&)>& visit) {
  const at::Tensor values = tensor.detach();
  if (values.is_quantized()) return split(values.int_repr(), visit);
  if (values.is_mkldnn()) return split(values.to_dense(), visit);
  if (values.layout() == at::kStrided) return split(values, visit);
  const at::Tensor sparse = values.to_sparse().coalesce();
  split(sparse.indices(), visit);
  split(sparse.values(), visit);
}

}  // namespace apex_hooks

// Where a tensor's values lie, and how to read them without copying the whole.
#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <vector>

#include <ATen/core/Tensor.h>

namespace apex_hooks {

/// "float32", "bfloat16", ...
std::string dtype_name(at::ScalarType dtype);

/// The storage that a plain strided tensor views; null for any other.
const c10::StorageImpl* storage_of(const at::Tensor& tensor);

/// The bytes of its storage from a strided tensor's first element to its last.
struct Extent {
  std::int64_t begin = 0;
  std::int64_t end = 0;
};
Extent extent_of(const at::Tensor& tensor);

/// False on the meta device, and for a placeholder whose storage was freed.
bool has_values(const at::Tensor& tensor);

/// Equal for two tensors just when they are made of the very same elements, in whatever shape.
struct Elements {
  explicit Elements(const at::Tensor& tensor);
  bool operator==(const Elements&) const = default;

  struct Hash {
    std::size_t operator()(const Elements& elements) const { return elements.address; }
  };

  std::uintptr_t address;
  const void* owner = nullptr;  // where there is no memory to have an address in
  at::Device device;
  std::int64_t bytes;
  std::vector<std::int64_t> gaps;  // sizes and strides, if the elements do not fill their extent
};

/// Visits the stored values in row-major order, as strided tensors of at most a few megabytes on the same device.
/// A sparse tensor stores its indices and then its values; a quantised one, its integers.
void for_each_chunk(const at::Tensor& tensor, const std::function<void(const at::Tensor&)>& visit);

}  // namespace apex_hooks

#include "text.h"

#include <filesystem>
#include <random>

#include <ATen/ATen.h>

namespace train {
namespace {

constexpr unsigned char kBuiltIn[] = {
#include "built_in_text.inc"
};

at::Tensor map_bytes(const std::string& file) {
  std::error_code error;
  const auto size = static_cast<std::int64_t>(std::filesystem::file_size(file, error));
  TORCH_CHECK(!error, "cannot read --data ", file, ": ", error.message());
  TORCH_CHECK(size > 0, "--data ", file, " is empty");
  return at::from_file(file, /*shared=*/false, size, at::kByte);
}

}  // namespace

Text::Text(const std::string& file)
    : bytes_(file.empty() ? at::tensor(at::ArrayRef(kBuiltIn, sizeof kBuiltIn - 1), at::kByte) : map_bytes(file)) {}

at::Tensor Text::sequences(std::int64_t seed, std::int64_t step, Range rows, std::int64_t length) const {
  std::seed_seq seeds = {seed, seed >> 32, step};
  std::mt19937_64 random(seeds);
  random.discard(rows.begin);
  Sizes starts(rows.size);
  for (std::int64_t& start : starts) start = static_cast<std::int64_t>(random() % size());
  return bytes_.take((at::tensor(starts).unsqueeze(1) + at::arange(length)) % size()).to(at::kLong);
}

}  // namespace train

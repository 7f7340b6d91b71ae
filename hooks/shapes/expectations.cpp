#include "hooks/shapes/expectations.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "common/names.h"
#include "hooks/model/tensors.h"
#include "hooks/shapes/pattern.h"

namespace apex_hooks {
namespace {

constexpr std::size_t kMaxReported = 64;

/// What a tensor is, kept in its place so that no activation is held.
struct Seen {
  explicit Seen(const at::Tensor& tensor) : defined(tensor.defined()), nested(defined && tensor.is_nested()) {
    if (!defined || nested) return;
    sizes = tensor.sizes().vec();
    dtype = tensor.scalar_type();
    device = tensor.device();
  }

  bool defined;
  bool nested;
  std::vector<std::int64_t> sizes;
  at::ScalarType dtype = at::kFloat;
  at::Device device = at::kCPU;
};

bool is_on(at::Device device, at::Device wanted) {
  return device.type() == wanted.type() && (!wanted.has_index() || !device.has_index() || device == wanted);
}

bool passes(const at::Tensor& tensor, std::string_view pattern, const TensorKind& kind, Dims& dims) {
  return tensor.defined() && !tensor.is_nested() &&
         Pattern::cached(pattern).matches({tensor.sizes().data(), tensor.sizes().size()}, dims) &&
         (!kind.dtype || tensor.scalar_type() == *kind.dtype) && (!kind.device || is_on(tensor.device(), *kind.device));
}

Finding bad_pattern(const std::string& name, std::string_view pattern, const PatternError& error) {
  return {.what = fmt::format("cannot use the pattern for {}: {}", name, error.what()),
          .got = fmt::format("\"{}\"", pattern.substr(0, Pattern::kMaxLength)),
          .fix = "write one term for each dimension, as in \"batch _ heads/tensor 2*width ...\""};
}

/// "[4, 16] for "batch seq", with batch = 4 from tokens, seq = 16".
std::string expected_shape(std::string_view text, const Dims& dims,
                           const std::map<std::string, std::string>& bound_by) {
  const Pattern& pattern = Pattern::cached(text);
  std::vector<std::string> sizes;
  for (const std::string& name : pattern.names()) {
    if (!dims.contains(name)) continue;
    sizes.push_back(fmt::format("{} = {}", name, dims.at(name)));
    if (bound_by.contains(name)) sizes.back() += " from " + bound_by.at(name);
  }
  if (pattern.names().empty()) return pattern.expected(dims);
  return fmt::format("{} for \"{}\"{}{}", pattern.expected(dims), text, sizes.empty() ? "" : ", with ",
                     fmt::join(sizes, ", "));
}

/// Names the likely slip, where dropping the dimensions of size 1 or reordering them would fit.
std::string shape_fix(const Pattern& pattern, std::vector<std::int64_t> sizes, const Dims& dims) {
  const auto fits = [&](const std::vector<std::int64_t>& candidate) {
    Dims scratch = dims;
    try {
      return pattern.matches(candidate, scratch);
    } catch (const PatternError&) {
      return false;
    }
  };
  for (std::size_t i = 0; i < sizes.size(); ++i) {
    std::vector<std::int64_t> squeezed = sizes;
    squeezed.erase(squeezed.begin() + static_cast<std::ptrdiff_t>(i));
    if (sizes[i] == 1 && fits(squeezed)) return fmt::format("squeeze({}); left in, it may broadcast silently", i);
    for (std::size_t j = i + 1; j < sizes.size(); ++j) {
      std::swap(sizes[i], sizes[j]);
      if (fits(sizes)) return fmt::format("transpose({}, {}), if those dimensions were swapped", i, j);
      std::swap(sizes[i], sizes[j]);
    }
  }
  return "correct the code that makes it, or the pattern";
}

/// Why a tensor did not pass.
Finding describe(const std::string& name, const Seen& seen, std::string_view text, const TensorKind& kind, Dims dims,
                 const std::map<std::string, std::string>& bound_by = {}) try {
  Finding finding{.expected = expected_shape(text, dims, bound_by)};
  if (!seen.defined || seen.nested) {
    finding.what = fmt::format("{} has no shape", name);
    finding.got = seen.nested ? "a nested tensor" : "an undefined tensor";
    return finding;
  }
  finding.got = shape_text(seen.sizes);
  std::vector<std::string_view> wrong;
  std::vector<std::string> fixes;
  if (const Pattern& pattern = Pattern::cached(text); !pattern.matches(seen.sizes, dims)) {
    wrong.emplace_back("shape");
    fixes.push_back(shape_fix(pattern, seen.sizes, dims));
  }
  const auto add = [&](std::string_view property, const std::string& wanted, const std::string& got) {
    wrong.push_back(property);
    finding.expected += fmt::format("; {} {}", property, wanted);
    finding.got += fmt::format("; {} {}", property, got);
    fixes.push_back(fmt::format("to({}) where it is made", property));
  };
  if (kind.dtype && seen.dtype != *kind.dtype) add("dtype", dtype_name(*kind.dtype), dtype_name(seen.dtype));
  if (kind.device && !is_on(seen.device, *kind.device)) add("device", kind.device->str(), seen.device.str());
  finding.what = fmt::format("wrong {} for {}", fmt::join(wrong, " and "), name);
  finding.fix = fmt::format("{}", fmt::join(fixes, "; "));
  return finding;
} catch (const PatternError& error) {
  return bad_pattern(name, text, error);
}

}  // namespace

std::optional<Finding> find_mismatch(const std::string& name, const at::Tensor& tensor, std::string_view pattern,
                                     const TensorKind& kind, Dims& dims) try {
  if (passes(tensor, pattern, kind, dims)) return std::nullopt;
  return describe(name, Seen(tensor), pattern, kind, dims);
} catch (const PatternError& error) {
  return bad_pattern(name, pattern, error);
}

void ShapeCheck::State::note(const std::string& name, const at::Tensor& tensor) {
  if (!tensor.defined() || tensor.is_nested()) return;
  shapes_[name] = tensor.sizes().vec();
  shown_(tensor);
}

void ShapeCheck::State::add(Finding finding) {
  mismatches_.emplace_back([finding = std::move(finding)] { return finding; });
}

void ShapeCheck::State::expect(const std::string& name, const at::Tensor& tensor, std::string_view pattern,
                               const TensorKind& kind) try {
  note(name, tensor);
  std::vector<std::string> new_names = Pattern::cached(pattern).names();
  std::erase_if(new_names, [&](const std::string& dim) { return dims_.contains(dim); });
  const bool passed = passes(tensor, pattern, kind, dims_);
  for (const std::string& dim : new_names) {
    if (dims_.contains(dim)) bound_by_[dim] = name;
  }
  if (passed) return;
  mismatches_.emplace_back([this, name, seen = Seen(tensor), text = std::string(pattern), kind] {
    return describe(name, seen, text, kind, dims_, bound_by_);
  });
} catch (const PatternError& error) {
  add(bad_pattern(name, pattern, error));
}

ProbeResult ShapeCheck::State::result() const {
  ProbeResult result{.shapes = shapes_};
  for (std::size_t i = 0; i < std::min(mismatches_.size(), kMaxReported); ++i) {
    result.findings.push_back(mismatches_[i]());
  }
  if (const auto more = std::ssize(mismatches_) - std::ssize(result.findings); more > 0) {
    result.findings.push_back({.what = fmt::format("the patterns fail for {} as well", plural(more, "other tensor"))});
  }
  return result;
}

void ShapeCheck::expect(const std::string& name, const at::Tensor& tensor, std::string_view pattern, TensorKind kind) {
  state_->expect(name, tensor, pattern, kind);
}

void ShapeCheck::expect(const std::string& name, const std::vector<at::Tensor>& tensors, std::string_view pattern,
                        TensorKind kind) {
  for (std::size_t i = 0; i < tensors.size(); ++i) expect(fmt::format("{}[{}]", name, i), tensors[i], pattern, kind);
}

void ShapeCheck::expect(const DecoderOutputs& outputs) { state_->expect(outputs); }

}  // namespace apex_hooks

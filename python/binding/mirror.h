// A Python model as a LibTorch module.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <tuple>
#include <utility>
#include <vector>

#include <apex_hooks/model.h>

namespace apex_hooks::python {

using NamedTensors = std::vector<std::pair<std::string, at::Tensor>>;

/// What a Python model holds at one moment.
struct Contents {
  NamedTensors parameters;
  NamedTensors buffers;
  std::vector<std::tuple<std::string, std::int64_t, std::int64_t>> experts;
  std::optional<std::vector<at::Tensor>> optimized;  ///< none if no optimizer was given
};

/// The hooks keep their Model, which must not keep weights alive that Python has replaced. So these modules stay, and
/// hold tensors only during a call.
class Mirror {
 public:
  Mirror();
  ~Mirror();
  Mirror(const Mirror&) = delete;
  Mirror& operator=(const Mirror&) = delete;

  void show(const Contents& contents, const std::function<void(const Model&)>& call);

  /// Python has freed the module at `path`. Its image goes too, which the hooks take for replaced weights.
  void forget(const std::string& path);

 private:
  struct Parts;
  std::unique_ptr<Parts> parts_;
};

}  // namespace apex_hooks::python

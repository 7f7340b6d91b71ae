// What a probe has shown so far.
#pragma once

#include <functional>
#include <map>
#include <string>
#include <utility>
#include <vector>

#include "hooks/probe.h"

namespace apex_hooks {

class ShapeCheck::State {
 public:
  using Shown = std::function<void(const at::Tensor&)>;

  State(Dims dims, const ModelDescription* config, Shown shown)
      : dims_(std::move(dims)), config_(config), shown_(std::move(shown)) {}

  void expect(const std::string& name, const at::Tensor& tensor, std::string_view pattern, const TensorKind& kind);
  void expect(const DecoderOutputs& outputs);

  ProbeResult result() const;

 private:
  void note(const std::string& name, const at::Tensor& tensor);
  void add(Finding finding);

  Dims dims_;
  const ModelDescription* config_;
  Shown shown_;
  Shapes shapes_;
  std::map<std::string, std::string> bound_by_;  // the tensor that gave each new name its size
  // Worded at the end, when more names have their sizes.
  std::vector<std::function<Finding()>> mismatches_;
};

}  // namespace apex_hooks

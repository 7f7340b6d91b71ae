// One attach(): its ranks, its start-up checks, and the run that follows them.
#pragma once

#include <atomic>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>

#include <apex_hooks/apex_hooks.h>

#include "plugin/checks/inspector.h"
#include "plugin/platform.h"
#include "plugin/steps/live_run.h"

namespace apex_hooks {

struct ModelDescription;

class Session {
 public:
  using FindDevice = std::function<std::unique_ptr<Device>(const std::vector<Parameter>&)>;

  // Collective.
  Session(const Model& model, const Options& options, const Layout& layout, FindDevice find_device = device_of);
  Shapes verify_shapes(const Dims& dims, const Probe& probe);
  void verify_batch(const at::Tensor& batch);
  void rebind(const Model& model);

  ~Session();

  LiveRun& run() { return *run_; }
  void step(const Step& step);
  void expect(const std::string& name, const at::Tensor& tensor, std::string_view pattern, const TensorKind& kind);
  ParameterCounts parameters() const { return counts_; }

  /// Waits for the other ranks.
  void finish() { end(inspector_.options().timeout); }

  /// Waits for nobody: for a process that is on its way out, and that the others may be waiting for.
  void leave() { end(0); }

  void end(double patience);

  /// How many forks lie between the first process and the one that attached.
  int generation = 0;

 private:
  void start(const Model& model);
  std::vector<Parameter> read_parameters(const Model& model);
  void announce_run();
  void check_job();
  Group& group_for_steps();
  Binding check_model(const Model& model, const std::vector<Parameter>& parameters);
  void collectively(const std::string& call, const std::function<void()>& work);

  Layout layout_;
  FindDevice find_device_;
  std::unique_ptr<Group> group_;
  std::unique_ptr<Group> alone_ = single_group();
  Inspector inspector_;
  std::optional<Grid> grid_;
  std::optional<Platform> platform_;
  std::unique_ptr<const ModelDescription> config_;
  std::optional<Model> model_;
  std::vector<RoutedExperts> experts_;  // the last that a model declared
  ParameterCounts counts_;
  std::mutex dims_mutex_;
  Dims dims_;  // the layout's axes, and what verify_shapes() was given
  Dims step_dims_;
  std::atomic<bool> step_dims_are_stale_ = true;
  std::atomic<bool> failed_ = false;
  std::optional<LiveRun> run_;
};

}  // namespace apex_hooks

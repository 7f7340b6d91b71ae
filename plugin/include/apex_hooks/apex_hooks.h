// apex-hooks: checks a live training job, and logs its FLOPs and MFU.
//
//   auto hooks = apex_hooks::attach(*model, apex_hooks::Options::parse(argc, argv));
//   for (auto& token_ids : loader) {
//     auto loss = train_on(token_ids);
//     hooks.step({.tokens = token_ids.numel(), .loss = loss});
//   }
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <variant>

#include <ATen/core/Tensor.h>

#include <apex_hooks/counts.h>
#include <apex_hooks/finding.h>
#include <apex_hooks/flops.h>
#include <apex_hooks/layout.h>
#include <apex_hooks/model.h>
#include <apex_hooks/options.h>
#include <apex_hooks/shapes.h>

namespace apex_hooks {

class Session;

/// A number, or a tensor of one element on any device. Reading it never waits for the device.
struct Loss {
  Loss() = default;
  Loss(double number) : number(number) {}
  Loss(at::Tensor tensor) : tensor(std::move(tensor)) {}

  std::optional<double> number;
  at::Tensor tensor;
};

/// What this rank did in a step.
struct Step {
  std::optional<std::int64_t> tokens = {};
  std::optional<std::int64_t> samples = {};
  Loss loss = {};
};

/// Marks a stretch of time, which ends when it is destroyed.
class [[nodiscard]] Span {
 public:
  Span() = default;
  Span(std::weak_ptr<Session> session, int label) : session_(std::move(session)), label_(label) {}
  Span(Span&&) noexcept = default;
  Span& operator=(Span&& other) noexcept;
  ~Span();

 private:
  std::weak_ptr<Session> session_;
  int label_ = 0;
};

/// What attach() returns. Without `--apex-hooks` it is inert: every call returns at once.
class Hooks {
 public:
  Hooks() = default;
  explicit Hooks(std::shared_ptr<Session> session);
  Hooks(Hooks&&) noexcept = default;
  Hooks& operator=(Hooks&& other) noexcept;
  ~Hooks();

  explicit operator bool() const { return session_ != nullptr; }

  // Collective: every rank makes these calls, in the same order, and all throw the same CheckError if one fails.

  /// Runs `probe` on the live model, leaving no trace. The layout's axes are bound as names, 1 where it has none.
  Shapes verify_shapes(const Dims& dims, const Probe& probe);

  /// Warns if all the ranks that should see different tokens have the same first batch.
  void verify_batch(const at::Tensor& batch);

  /// Checks and counts again, after weights were replaced or moved. Declared experts stay, unless `model` has its own.
  void rebind(const Model& model);

  // These never wait and never throw.

  /// Closes a step.
  void step(const Step& step = {});

  /// Adds a figure of the job's own, such as its learning rate, to the open step.
  void log(std::string_view name, double value);

  /// Says that the open step ran `what`, whose FLOPs could not be counted. Its MFU is then null.
  void missed(std::string_view what);

  /// A shape check inside a real step. A mismatch is an event. It knows the `dims` that verify_shapes() was given.
  void expect(const std::string& name, const at::Tensor& tensor, std::string_view pattern, TensorKind kind = {});

  /// The whole process's time and FLOPs are booked under `name`, and stay out of the step.
  Span pause(std::string_view name);

  /// Names a part of the step that is not compute, such as "data".
  Span phase(std::string_view name);

  /// Time spent waiting for other ranks.
  Span waiting();

  /// The whole model's counts, the same on every rank. All zero when inert.
  ParameterCounts parameters() const;

  /// Collects what the ranks still hold, giving up after `--apex-timeout` of silence, and writes the summary.
  /// Also runs from the destructor or inside MPI_Finalize, whichever is first.
  void finish();

  /// The same, giving up after `seconds` of silence.
  void finish_within(double seconds);

 private:
  std::shared_ptr<Session> session_;
  int exceptions_ = 0;  // in flight when it was made; more at its end mean unwinding
};

/// Collective. Runs the start-up checks, counts the parameters and starts counting FLOPs.
[[nodiscard]] Hooks attach(const Model& model, const Options& options, const Layout& layout = {});

/// Starts MPI with MPI_THREAD_MULTIPLE, for jobs in which another thread calls MPI, and ends it at exit.
void init_mpi(int& argc, char**& argv);

}  // namespace apex_hooks

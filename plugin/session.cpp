#include "plugin/session.h"

#include <atomic>

#include <fmt/format.h>

#include <apex_hooks/estimate.h>

#include "common/clock.h"
#include "common/names.h"
#include "hooks/census.h"
#include "hooks/probe.h"
#include "plugin/checks/model_checks.h"

namespace apex_hooks {
namespace {

// Start-up runs from when the library was loaded, or from when the last run ended.
std::atomic<double> idle_since = now();

std::unique_ptr<Group> open_group(const Options& options, const Layout& layout) {
  if (options.group == Options::Ranks::self) return single_group();
  return layout.connection.open ? layout.connection.open(options.timeout) : world_group(options.timeout);
}

// A rank that is on its own holds all of its model.
Layout layout_under(const Options& options, const Layout& layout) {
  if (options.group == Options::Ranks::world) return layout;
  Layout alone;
  for (const auto& [glob, bits] : layout.packings()) alone.packed(glob, bits);
  return alone;
}

std::vector<std::string> names_that_can_be_skipped() {
  std::vector<std::string> names = {"peak",      "shapes",    "batch",      "flops",    "shape", "rebind",
                                    "straggler", "nonfinite", "divergence", "slowdown", "hang",  "warning"};
  for (const auto& check : model_checks()) names.emplace_back(check.name);
  return names;
}

Settings all_versions(const Group& group) {
  Settings versions = versions_with(group);
  versions["libtorch"] = libtorch_version();
  return versions;
}

}  // namespace

Session::Session(const Model& model, const Options& options, const Layout& layout, FindDevice find_device)
    : layout_(layout_under(options, layout)),
      find_device_(std::move(find_device)),
      group_(open_group(options, layout)),
      inspector_(*group_, options, sinks_of(options)),
      model_(model) {
  inspector_.or_abort([&] { start(model); });
  group_->before_shutdown([this] { finish(); });
}

Session::~Session() = default;

void Session::start(const Model& model) {
  const Options& options = inspector_.options();
  const std::vector<Parameter> parameters = read_parameters(model);
  platform_.emplace(inspector_.assembly(), find_device_(parameters)->identity(), options.peak_tflops);
  announce_run();

  require_sound_options(inspector_, names_that_can_be_skipped());
  check_job();
  inspector_.require("layout", find_layout_faults(inspector_.assembly(), layout_));
  grid_.emplace(layout_, group_->rank(), group_->size());
  for (const std::string_view axis : kAxisNames) dims_[std::string(axis)] = grid_->size(axis_named(axis));
  inspector_.require_to_succeed("config", [&] {
    if (!options.model_config.empty())
      config_ = std::make_unique<ModelDescription>(read_model_config(options.model_config));
  });

  Binding binding = check_model(model, parameters);
  Group& carrier = group_for_steps();
  inspector_.flush(1);  // so that the start-up block comes before anything that the job prints next
  run_.emplace(inspector_, carrier, *grid_, find_device_(parameters), binding.peaks,
               Chronicle(inspector_, config_.get(), platform_->unknown_peak().empty()), now() - idle_since);
  collectively("attach", [&] { run_->bind(std::move(binding), named_weights(parameters), nullptr); });
}

std::vector<Parameter> Session::read_parameters(const Model& model) {
  std::vector<Parameter> parameters;
  inspector_.require_to_succeed("model", [&] { parameters = distinct_parameters(model); });
  return parameters;
}

void Session::announce_run() {
  RunRecord record{.started = unix_time(),
                   .ranks = group_->size(),
                   .hosts = static_cast<int>(inspector_.assembly().hosts().size()),
                   .device = platform_->device.name,
                   .peak = platform_->peak,
                   .versions = all_versions(*group_),
                   .first_step = inspector_.options().first_step};
  record.layout.emplace();
  for (const auto& [name, size] : layout_.axes()) record.layout->emplace_back(name, size);
  if (record.layout->empty()) record.layout->emplace_back("data", group_->size());
  inspector_.publish(std::move(record));
}

void Session::check_job() {
  run_checks(job_checks(), JobFacts{inspector_, platform_->hardware, all_versions(*group_)});
  inspector_.check("peak", [&] { return Outcome{inspector_.assembly().share("peak", platform_->unknown_peak())}; });
  for (const Check& check : inspector_.options().own_checks) {
    inspector_.check(check.name, [&] { return Outcome{inspector_.on_each_rank(check.name, check.run), "passed"}; });
  }
  // Ranks that cannot see each other would only go on to find that the layout does not fit.
  if (group_->size() == 1) inspector_.conclude();
}

Group& Session::group_for_steps() {
  Findings own;
  if (group_->access() == Access::none && group_->size() > 1) {
    own = {{.status = Status::warn,
            .what = "MPI runs at MPI_THREAD_SERIALIZED, so another thread may be inside it: records cover rank 0 alone",
            .fix = "call apex_hooks::init_mpi(argc, argv) before anything else starts MPI"}};
  }
  const Findings findings = inspector_.assembly().share("threads", own);
  if (!findings.empty()) inspector_.publish_check("threads", {findings});
  return findings.empty() && group_->size() > 1 ? *group_ : *alone_;
}

Binding Session::check_model(const Model& model, const std::vector<Parameter>& parameters) {
  if (!model.routed_experts().empty()) experts_ = model.routed_experts();
  Binding binding{.declarations = std::make_shared<Declarations>(layout_, experts_),
                  .peaks = platform_->peak.flops_per_second,
                  .devices = platform_->share};
  Placement placement;
  std::vector<std::size_t> readable_bytes;
  inspector_.require_to_succeed("model", [&] {
    placement = place(holdings_of(parameters), *binding.declarations, *grid_);
    if (model.routed_experts().empty()) {  // those of an earlier model may be gone
      for (const RoutedExperts& rule : experts_) placement.unmatched.erase(rule.glob);
    }
    const auto owners = owners_of(parameters, model);
    for (std::size_t i = 0; i < parameters.size(); ++i) {
      binding.weights.push_back({parameters[i].name, WeightView(parameters[i].tensor, owners[i])});
      readable_bytes.push_back(binding.weights.back().view.bytes());
    }
  });

  Assembly& assembly = inspector_.assembly();
  JobParameters count = count_job_parameters(assembly, placement, *grid_);
  run_checks(model_checks(),
             ModelFacts{inspector_, *grid_, model, parameters, *binding.declarations, placement, count, config_.get()});
  inspector_.conclude();

  if (inspector_.wants("replicas") && inspector_.wants("divergence")) {
    binding.rotation = Rotation(assembly, placement, *grid_, readable_bytes, platform_->device.is_accelerator);
  }
  counts_ = count.counts;
  binding.counted_here = std::move(count.counted_here);
  inspector_.publish(ParametersRecord{.counts = {counts_.total, counts_.trainable, counts_.active, counts_.idle},
                                      .modules = std::move(count.top_modules),
                                      .least = {count.least.elements, count.least.bytes},
                                      .most = {count.most.elements, count.most.bytes},
                                      .rotation_steps = binding.rotation.steps()});
  return binding;
}

void Session::collectively(const std::string& call, const std::function<void()>& work) {
  const StepClock::Label pause = run_->open(StepClock::Kind::pause, run_->pause_name_for(call));
  failed_ = true;
  try {
    inspector_.or_abort([&] {
      work();
      inspector_.conclude();
    });
  } catch (...) {
    run_->close(pause);
    throw;
  }
  failed_ = false;
  run_->close(pause);
}

Shapes Session::verify_shapes(const Dims& dims, const Probe& probe) {
  std::unique_lock lock(dims_mutex_);
  for (const auto& [name, size] : dims) dims_[name] = size;
  step_dims_are_stale_ = true;
  Dims known = dims;
  for (const std::string_view axis : kAxisNames) known.insert(*dims_.find(std::string(axis)));
  lock.unlock();

  Shapes shapes;
  collectively("verify_shapes", [&] {
    inspector_.check("shapes", [&] {
      Findings findings = inspector_.on_each_rank("shapes", [&] {
        ProbeResult result = run_probe(*model_, known, probe, config_.get());
        shapes = std::move(result.shapes);
        return result.findings;
      });
      return Outcome{std::move(findings), "every tensor of the probe has its expected shape"};
    });
  });
  return shapes;
}

void Session::verify_batch(const at::Tensor& batch) {
  collectively("verify_batch", [&] {
    inspector_.check("batch", [&] {
      std::string fingerprint;
      inspector_.require_to_succeed("batch", [&] {
        if (batch.defined())
          fingerprint = fmt::to_string(holdings_of({{"batch", {}, batch}}).front().fingerprint.value_or(0));
      });
      return check_first_batch(inspector_.assembly(), *grid_, fingerprint);
    });
  });
}

void Session::rebind(const Model& model) {
  collectively("rebind", [&] {
    model_.emplace(model);
    const std::vector<Parameter> parameters = read_parameters(model);
    std::unique_ptr<Device> device = find_device_(parameters);
    const bool moved_here = device->identity() != platform_->device;
    if (inspector_.assembly().vote("moved", moved_here ? Votes{{"moved", ""}} : Votes{}).contains("moved")) {
      platform_.emplace(inspector_.assembly(), device->identity(), inspector_.options().peak_tflops);
      inspector_.publish_check("peak", {inspector_.assembly().share("peak", platform_->unknown_peak()),
                                        "MFU is now held against " + platform_->device.name});
    }
    Binding binding = check_model(model, parameters);
    run_->bind(std::move(binding), named_weights(parameters), moved_here ? find_device_(parameters) : nullptr);
  });
}

[[gnu::hot]] void Session::step(const Step& step) {
  StepInput input{.tokens = step.tokens, .samples = step.samples, .loss = step.loss.number};
  const auto reject = [&](const std::string& message) { run_->sight("warning", message, message); };
  for (auto* amount : {&input.tokens, &input.samples}) {
    if (amount->value_or(0) >= 0) continue;
    amount->reset();
    reject("step() was given a negative number of tokens or samples, which is left out");
  }
  try {
    if (const at::Tensor& loss = step.loss.tensor; loss.defined() && !loss.is_meta()) {
      if (loss.numel() != 1) throw std::invalid_argument("it must have exactly one element");
      if (loss.is_cpu()) input.loss = number_in(loss);
      if (!loss.is_cpu()) input.loss_on_device = &loss;
    }
  } catch (const std::exception& error) {
    reject(fmt::format("the loss that step() was given is left out: {}", first_line_of(error.what())));
  }
  step_dims_are_stale_.store(true, std::memory_order_relaxed);
  failed_.store(false, std::memory_order_relaxed);  // the job has caught the error and trains on
  run_->step(input);
}

void Session::expect(const std::string& name, const at::Tensor& tensor, std::string_view pattern,
                     const TensorKind& kind) {
  std::unique_lock lock(dims_mutex_);
  // Names such as `batch` and `seq` bind afresh in each step, since batches may vary.
  if (step_dims_are_stale_.exchange(false)) step_dims_ = dims_;
  const auto mismatch = find_mismatch(name, tensor, pattern, kind, step_dims_);
  lock.unlock();
  if (mismatch) run_->sight("shape", "shape " + name, to_string(Findings{*mismatch}));
}

void Session::end(double patience) {
  run_->finish(patience, /*summarise=*/!failed_);
  idle_since = now();
}

}  // namespace apex_hooks

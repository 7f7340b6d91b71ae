#include "plugin/checks/inspector.h"

#include <algorithm>
#include <filesystem>
#include <utility>

#include <fmt/format.h>

#include "distributed/launcher.h"
#include "plugin/checks/uncaught.h"

namespace apex_hooks {
namespace {

constexpr double kPatienceWithSinks = 5;

}  // namespace

SinkOptions sinks_of(const Options& options) {
  const auto launcher = find_launcher();
  const bool shares_paths = options.group == Options::Ranks::self && launcher && launcher->size > 1;
  const auto own_file = [&](std::filesystem::path path) -> std::string {
    if (!shares_paths || path.empty() || path.string().starts_with("/dev/")) return path;
    return path.replace_extension(fmt::format("rank{}{}", launcher->rank, path.extension().string()));
  };
  const bool own_folder = shares_paths && !options.tensorboard.empty();
  return {
      .log_path = own_file(options.log),
      .console = !options.quiet,
      .tensorboard = own_folder ? fmt::format("{}/rank{}", options.tensorboard, launcher->rank) : options.tensorboard,
      .prometheus = own_file(options.prometheus),
      .callbacks = options.callbacks};
}

Inspector::Inspector(Group& group, Options options, const SinkOptions& sinks)
    : group_(group), options_(std::move(options)) {
  or_abort([&] {
    assembly_ = std::make_unique<Assembly>(group, options_.timeout, host_name());
    open_sinks(sinks);
  });
}

void Inspector::open_sinks(const SinkOptions& sinks) {
  Findings own;
  if (group_.rank() == 0) {
    try {
      publisher_ = std::make_unique<Publisher>(sinks);
    } catch (const std::exception& error) {
      publisher_ = std::make_unique<Publisher>(SinkOptions{.log = false, .console = false});
      own = {{.what = error.what()}};
    }
  }
  require("log", assembly_->share("log", own));
}

bool Inspector::wants(const std::string& name) const {
  return options_.checks != Options::Checks::off && std::ranges::find(options_.skip, name) == options_.skip.end();
}

void Inspector::check(const std::string& name, const std::function<Outcome()>& run) {
  if (!wants(name)) return;
  Outcome outcome = run();
  if (outcome.findings.empty() && outcome.if_passed.empty()) return;
  for (Finding& finding : outcome.findings) {
    if (options_.checks == Options::Checks::warn) finding.status = std::min(finding.status, Status::warn);
    if (finding.status == Status::fail) failures_.push_back(finding);
  }
  publish_check(name, std::move(outcome));
}

void Inspector::require(const std::string& name, const Findings& findings) {
  if (findings.empty()) return;
  publish_check(name, {findings});
  failures_.insert(failures_.end(), findings.begin(), findings.end());
  conclude();
}

void Inspector::require_to_succeed(const std::string& name, const std::function<void()>& work) {
  const auto find = [&] {
    work();
    return Findings{};
  };
  require(name, on_each_rank(name, find));
}

Findings Inspector::on_each_rank(const std::string& name, const std::function<Findings()>& find) {
  Findings own;
  try {
    own = find();
  } catch (const std::exception& error) {
    const std::string_view message = error.what();
    const std::string_view before_backtrace = message.substr(0, message.find("\nException raised from"));
    own = {{.what = fmt::format("the check '{}' threw: {}", name, before_backtrace)}};
  } catch (...) {
    own = {{.what = fmt::format("the check '{}' threw something that is not a std::exception", name)}};
  }
  return assembly_->share(name, own, options_.checks == Options::Checks::fail);
}

void Inspector::conclude() {
  if (failures_.empty()) return;
  // The launcher kills the rest when the first rank exits, so none may leave before rank 0 has printed.
  flush(kPatienceWithSinks);
  assembly_->vote("stopping", {});
  exit_on_uncaught_check_error();
  throw CheckError(to_string(std::exchange(failures_, {})), /*printed=*/true);
}

void Inspector::or_abort(const std::function<void()>& work) {
  try {
    work();
  } catch (const Deadlock& deadlock) {
    if (!publisher_) print_from(group_.rank(), deadlock.what());
    publish(CheckRecord{.name = "ranks", .status = Status::fail, .message = deadlock.what()});
    flush(1);
    group_.abort();
  }
}

void Inspector::publish(Record&& record) const {
  if (publisher_) publisher_->publish(std::move(record));
}

void Inspector::publish_check(const std::string& name, Outcome outcome) const {
  std::string message = outcome.findings.empty() ? std::move(outcome.if_passed) : to_string(outcome.findings);
  publish(CheckRecord{.name = name, .status = status_of(outcome.findings), .message = std::move(message)});
}

void Inspector::flush(double patience) const {
  if (publisher_) publisher_->flush(std::chrono::duration<double>(patience));
}

}  // namespace apex_hooks

#include "hooks/tap/bypass.h"

#include <set>
#include <utility>

#include "hooks/tap/recorder.h"

namespace apex_hooks::tap {
namespace {

struct KernelNames : std::set<std::string> {};

const std::string& kept(const std::string& name) {
  const auto lock = lock_shared_state();
  return *immortal<KernelNames>().insert(name).first;
}

}  // namespace

std::optional<std::uint64_t> operators_seen() {
  const Recorder* const recorder = Recorder::if_counting();
  return recorder != nullptr ? std::optional(recorder->calls()) : std::nullopt;
}

void mark_uncounted(const std::string& kernel) {
  if (Recorder* const recorder = Recorder::if_counting()) recorder->record_uncounted(kept(kernel));
}

Uncounting::Uncounting() : before_(std::exchange(Recorder::of_this_thread().inside_operator, true)) {}

Uncounting::~Uncounting() { Recorder::of_this_thread().inside_operator = before_; }

}  // namespace apex_hooks::tap

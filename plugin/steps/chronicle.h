// Rank 0's view of a running job: the whole job's samples go in, and records come out.
#pragma once

#include <set>
#include <string>
#include <string_view>

#include "distributed/steps/farewell.h"
#include "plugin/checks/inspector.h"
#include "plugin/events/detectors.h"
#include "plugin/events/rate_limit.h"

namespace apex_hooks {

struct ModelDescription;

class Chronicle {
 public:
  /// `config` may be null. Unless `peak_is_known`, start-up has already said why MFU is null.
  Chronicle(const Inspector& inspector, const ModelDescription* config, bool peak_is_known)
      : inspector_(inspector), config_(config), peak_is_known_(peak_is_known) {}

  void add(const Sample& sample);
  void summarise(const Farewell& farewell, std::vector<std::string> notes = {});

  /// Logs it at once, unless --apex-skip names its kind.
  void announce(const Sighting& sighting) const;

 private:
  std::optional<int> ranks_if_not_all(const Sample& sample) const;
  void announce_unless_recent(const std::string& key, const Sighting& sighting, double time);
  std::optional<Sighting> doubt_about(const StepRecord& step);
  void compare_with_config(const FirstStep& first) const;

  const Inspector& inspector_;
  const ModelDescription* config_;
  bool peak_is_known_;
  StragglerDetector stragglers_;
  SlowdownDetector slowdowns_;
  RateLimit rate_limit_;
  std::set<std::string_view> doubts_;
};

/// The figures of a record, from its sample.
Throughput throughput_of(const Sample& sample);

}  // namespace apex_hooks

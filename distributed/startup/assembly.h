// The ranks of a job meeting at start-up: collective, blocking, and always under a deadline.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include <apex_hooks/finding.h>

#include "distributed/group.h"
#include "distributed/rank_set.h"
#include "distributed/tree.h"

namespace apex_hooks {

/// The ranks behind each answer to one question.
using Answers = std::map<std::string, RankSet>;
using Ballot = std::map<std::string, Answers>;
/// One rank's questions and answers. It may leave a question out, or answer it more than once.
using Votes = std::vector<std::pair<std::string, std::string>>;

/// The answer that most ranks gave; among equals, that of the lowest rank.
Answers::const_iterator majority(const Answers& answers);

/// No clean stop is possible, as some rank is not taking part. Whoever catches it reports it and aborts the group.
class Deadlock : public CheckError {
  using CheckError::CheckError;
};

class Assembly {
 public:
  /// Collective: the ranks learn each other's hosts.
  Assembly(Group& group, double timeout_seconds, const std::string& host, int fan_out = kFanOut);

  int rank() const { return group_.rank(); }
  int size() const { return group_.size(); }
  Group& group() const { return group_; }
  double timeout_seconds() const { return timeout_seconds_; }
  const Answers& hosts() const { return hosts_; }
  const std::string& host_of(int rank) const;

  /// "ranks 0-6,9 on n1, n2".
  std::string locate(const RankSet& ranks) const;

  /// Every rank gets every rank's votes. Equal ones are merged on the way, so that agreement costs little.
  Ballot vote(const std::string& topic, const Votes& votes);

  /// The same, but a rank hears only of the questions that it answered. For questions that grow with the job.
  Ballot vote_among_peers(const std::string& topic, const Votes& votes);

  /// Every rank gets what `merge` makes of the ranks' values, which it is given a few at a time: this
  /// rank's, then each child's. If there is a `deal`, it cuts the result into what each child is sent.
  std::string reduce(const std::string& topic, std::string own,
                     const std::function<std::string(std::vector<std::string>)>& merge,
                     const std::function<std::vector<std::string>(const std::string&)>& deal = {});

  void sum(const std::string& topic, std::span<std::int64_t> values);

  /// Every rank gets every rank's findings, equal ones as one, with `where` filled in.
  /// If `fatal`, a rank that has failed does not wait long for the rest: they may be blocked on it.
  Findings share(const std::string& topic, const Findings& own, bool fatal = false);

 private:
  struct Wait;

  std::vector<std::string> await(const std::string& topic, const std::vector<int>& sources);
  void take(Wait& wait, Message message);
  void blame_the_silent(Wait& wait);
  double grace() const;

  Group& group_;
  Tree tree_;
  double timeout_seconds_;
  double patience_;
  Findings last_words_;  // printed if the meeting breaks down before they are shared
  Answers hosts_;
};

}  // namespace apex_hooks

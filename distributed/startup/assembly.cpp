#include "distributed/startup/assembly.h"

#include <algorithm>
#include <set>

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "common/clock.h"
#include "distributed/launcher.h"
#include "distributed/startup/combine.h"

namespace apex_hooks {

template <class Archive>
void serialize(Archive& archive, Finding& finding, unsigned /*version*/) {
  archive & finding.status & finding.what & finding.expected & finding.got & finding.fix;
}

namespace {

// A message is its topic, a zero byte, and a value. These two topics are the assembly's own.
constexpr std::string_view kAreYouThere = "?";
constexpr std::string_view kWaitingToo = "!";

constexpr double kPatienceOfTheDoomed = 10;

std::string message_on(std::string_view topic, const std::string& value = {}) {
  return std::string(topic) + '\0' + value;
}

Ballot ballot_of(int rank, const Votes& votes) {
  Ballot ballot;
  for (const auto& [question, answer] : votes) ballot[question][answer] = RankSet(rank);
  return ballot;
}

void add_answers(Answers& into, const Answers& more) {
  for (const auto& [answer, ranks] : more) into[answer] |= ranks;
}

}  // namespace

Answers::const_iterator majority(const Answers& answers) {
  return std::ranges::max_element(
      answers, {}, [](const auto& answer) { return std::pair(answer.second.size(), -answer.second.lowest()); });
}

struct Assembly::Wait {
  std::string topic;
  std::set<int> missing;
  std::map<int, std::string> values = {};
  std::set<int> answered = {};
  bool asked = false;
};

Assembly::Assembly(Group& group, double timeout_seconds, const std::string& host, int fan_out)
    : group_(group), tree_(group.rank(), group.size(), fan_out), timeout_seconds_(timeout_seconds) {
  patience_ = timeout_seconds - (2 * grace());
  hosts_ = vote("hosts", {{"host", host}})["host"];
}

double Assembly::grace() const { return std::min(1.0, timeout_seconds_ / 5); }

const std::string& Assembly::host_of(int rank) const {
  return std::ranges::find_if(hosts_, [&](const auto& host) { return host.second.contains(rank); })->first;
}

std::string Assembly::locate(const RankSet& ranks) const {
  constexpr std::size_t kHostsShown = 4;
  std::vector<std::string> names;
  for (const auto& [name, residents] : hosts_) {
    if (ranks.overlaps(residents)) names.push_back(name);
  }
  if (const std::size_t count = names.size(); count > kHostsShown) {
    names.resize(kHostsShown);
    names.back() = fmt::format("and {} more hosts", count - kHostsShown + 1);
  }
  return names.empty() ? ranks.to_string() : fmt::format("{} on {}", ranks.to_string(), fmt::join(names, ", "));
}

Ballot Assembly::vote(const std::string& topic, const Votes& votes) {
  return combine(*this, topic, ballot_of(rank(), votes), [](Ballot& into, const Ballot& more) {
    for (const auto& [question, answers] : more) add_answers(into[question], answers);
  });
}

Ballot Assembly::vote_among_peers(const std::string& topic, const Votes& votes) {
  return combine_by_key(*this, topic, ballot_of(rank(), votes), add_answers);
}

std::string Assembly::reduce(const std::string& topic, std::string own,
                             const std::function<std::string(std::vector<std::string>)>& merge,
                             const std::function<std::vector<std::string>(const std::string&)>& deal) {
  std::string value = std::move(own);
  if (!tree_.children.empty()) {
    std::vector<std::string> parts = await(topic, tree_.children);
    parts.insert(parts.begin(), std::move(value));
    value = merge(std::move(parts));
  }
  if (!tree_.is_root()) {
    group_.send(Channel::startup, tree_.parent, message_on(topic, value));
    value = std::move(await(topic, {tree_.parent}).front());
  }
  const std::vector<std::string> hands = deal ? deal(value) : std::vector<std::string>{};
  for (std::size_t i = 0; i < tree_.children.size(); ++i) {
    group_.send(Channel::startup, tree_.children[i], message_on(topic, deal ? hands[i] : value));
  }
  // A long message moves only while its sender polls. A child that never takes it is named at the next meeting.
  group_.await(now() + patience_, [&] { return group_.in_flight(Channel::startup) == 0; });
  return value;
}

void Assembly::sum(const std::string& topic, std::span<std::int64_t> values) {
  // Rank 0 gives up first, so that the message is printed once.
  if (group_.sum(values, now() + patience_ + (tree_.is_root() ? 0 : grace()))) return;
  throw Deadlock({.what = fmt::format("the reduction for '{}' did not end within {} s", topic, timeout_seconds_),
                  .fix = "every rank had just answered, so suspect the network; `apex-hooks check` tests it"});
}

Findings Assembly::share(const std::string& topic, const Findings& own, bool fatal) {
  const double usual_patience = patience_;
  last_words_ = own;
  if (fatal && status_of(own) == Status::fail) patience_ = std::min(patience_, kPatienceOfTheDoomed);

  using Shared = std::vector<std::pair<Finding, RankSet>>;
  Shared shared;
  for (const Finding& finding : own) shared.emplace_back(finding, rank());
  shared = combine(*this, topic, shared, [](Shared& into, const Shared& more) {
    constexpr std::size_t kMostFindings = 64;  // a large job can have as many different ones as ranks
    for (const auto& [finding, ranks] : more) {
      const auto same = std::ranges::find(into, finding, &Shared::value_type::first);
      if (same != into.end()) same->second |= ranks;
      if (same == into.end()) into.emplace_back(finding, ranks);
    }
    std::ranges::stable_sort(into, std::greater{}, [](const auto& entry) { return entry.first.status; });
    into.resize(std::min(into.size(), kMostFindings));
  });
  patience_ = usual_patience;
  last_words_.clear();

  Findings findings;
  for (auto& [finding, ranks] : shared) findings.emplace_back(std::move(finding)).where = locate(ranks);
  return findings;
}

std::vector<std::string> Assembly::await(const std::string& topic, const std::vector<int>& sources) {
  Wait wait{.topic = topic, .missing = {sources.begin(), sources.end()}};
  group_.await(now() + patience_, [&] {
    if (auto message = group_.receive(Channel::startup)) take(wait, std::move(*message));
    return wait.missing.empty() || wait.asked;
  });
  while (!wait.missing.empty()) blame_the_silent(wait);

  std::vector<std::string> values;
  values.reserve(wait.values.size());
  for (auto& [source, value] : wait.values) values.push_back(std::move(value));
  return values;
}

void Assembly::take(Wait& wait, Message message) {
  const std::string topic = message.bytes.substr(0, message.bytes.find('\0'));
  if (topic == kAreYouThere) {
    wait.asked = true;
    group_.send(Channel::startup, message.source, message_on(kWaitingToo));
  } else if (topic == kWaitingToo) {
    wait.answered.insert(message.source);
  } else if (topic == wait.topic) {
    wait.missing.erase(message.source);
    wait.values[message.source] = std::move(message.bytes.erase(0, topic.size() + 1));
  } else {
    throw Deadlock({.what = "the ranks are making different collective calls to the hooks",
                    .expected = fmt::format("'{}', as on rank {}", wait.topic, rank()),
                    .got = fmt::format("'{}'", topic),
                    .fix = "call verify_shapes(), verify_batch() and rebind() on every rank, in the same order",
                    .where = locate(RankSet(message.source))});
  }
}

// A rank that we wait for may only be waiting itself. If so it answers, and asks on; so the question travels the
// tree to the rank that is really stuck, and only that rank's neighbour names it.
void Assembly::blame_the_silent(Wait& wait) {
  if (!last_words_.empty()) print_from(rank(), to_string(std::exchange(last_words_, {})));
  wait.answered.clear();
  for (const int source : wait.missing) group_.send(Channel::startup, source, message_on(kAreYouThere));
  const bool behind_a_sibling = wait.missing.contains(tree_.parent) && rank() != 1;
  group_.await(now() + (grace() * (behind_a_sibling ? 2 : 1)), [&] {
    while (auto message = group_.receive(Channel::startup)) take(wait, std::move(*message));
    return wait.missing.empty();
  });

  RankSet silent;
  for (const int source : wait.missing) {
    if (!wait.answered.contains(source)) silent |= RankSet(source);
  }
  if (silent.empty()) return;
  throw Deadlock({.what = fmt::format("{} did not answer during '{}'", silent.to_string(), wait.topic),
                  .fix = "look there for a crash, a blocked call or a skipped call to the hooks; "
                         "if it is only slow, raise --apex-timeout",
                  .where = locate(silent)});
}

}  // namespace apex_hooks

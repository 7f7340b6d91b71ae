#include "distributed/startup/links.h"

#include <algorithm>
#include <limits>
#include <thread>

#include <fmt/format.h>

#include "common/clock.h"
#include "common/names.h"
#include "distributed/startup/combine.h"

namespace apex_hooks {

template <class Archive>
void serialize(Archive& archive, Link& link, unsigned /*version*/) {
  archive & link.from & link.to & link.latency & link.bytes_per_second;
}

namespace {

// A host times its own link while it echoes for the host that is timing the link to it.
class LinkTimer {
 public:
  LinkTimer(Assembly& assembly, int target, int caller)
      : assembly_(assembly), target_(target), caller_(caller), deadline_(now() + assembly.timeout_seconds()) {}

  Link measure() {
    constexpr std::size_t kBulkBytes = 4 << 20;
    Link link{.from = assembly_.host_of(assembly_.rank()), .to = assembly_.host_of(target_)};
    link.latency = best_round_trip(1, 50) / 2;
    link.bytes_per_second = kBulkBytes / best_round_trip(kBulkBytes, 4);
    assembly_.group().send(Channel::links, target_, std::string(kDone));
    serve_until(caller_done_, caller_);
    assembly_.group().await(deadline_, [&] { return assembly_.group().in_flight(Channel::links) == 0; });
    return link;
  }

 private:
  static constexpr std::string_view kEcho = "echo";
  static constexpr std::string_view kDone = "done";

  double best_round_trip(std::size_t bytes, int tries) {
    double best = std::numeric_limits<double>::infinity();
    while (tries-- > 0) {
      std::string payload(bytes, 0);
      echoed_ = false;
      const double start = now();
      assembly_.group().send(Channel::links, target_, std::move(payload));
      serve_until(echoed_, target_);
      best = std::min(best, now() - start);
    }
    return best;
  }

  // It spins, because a sleep would be most of what is measured.
  void serve_until(const bool& flag, int awaited) {
    while (!flag) {
      std::this_thread::yield();
      if (now() > deadline_) {
        throw Deadlock({.what = fmt::format("no answer on the link from {}", assembly_.host_of(assembly_.rank())),
                        .where = assembly_.locate(RankSet(awaited))});
      }
      const auto message = assembly_.group().receive(Channel::links);
      if (!message) continue;
      if (message->bytes == kEcho) {
        echoed_ = true;
      } else if (message->bytes == kDone) {
        caller_done_ = true;
      } else {
        assembly_.group().send(Channel::links, message->source, std::string(kEcho));
      }
    }
  }

  Assembly& assembly_;
  int target_;
  int caller_;
  double deadline_;
  bool echoed_ = false;
  bool caller_done_ = false;
};

Link median_of(std::vector<Link> links) {
  const auto middle = links.begin() + (std::ssize(links) / 2);
  std::ranges::nth_element(links, middle, std::greater{}, &Link::latency);
  const double latency = middle->latency;
  std::ranges::nth_element(links, middle, {}, &Link::bytes_per_second);
  return {.latency = latency, .bytes_per_second = middle->bytes_per_second};
}

std::string figures_of(const Link& link) {
  return fmt::format("{:.1f} us and {:.3g} GB/s", link.latency * 1e6, link.bytes_per_second / 1e9);
}

}  // namespace

std::vector<Link> measure_links(Assembly& assembly) {
  std::vector<int> leaders;
  for (const auto& [host, ranks] : assembly.hosts()) leaders.push_back(ranks.lowest());
  const std::size_t hosts = leaders.size();
  const auto own = static_cast<std::size_t>(std::ranges::find(leaders, assembly.rank()) - leaders.begin());

  std::vector<Link> links;
  for (std::size_t distance = 1; distance < hosts; distance *= 2) {
    assembly.vote("links", {});  // so that rounds do not overlap
    if (own == hosts) continue;
    links.push_back(
        LinkTimer(assembly, leaders[(own + distance) % hosts], leaders[(own + hosts - distance) % hosts]).measure());
  }
  return combine(assembly, "links", links, [](std::vector<Link>& into, const std::vector<Link>& more) {
    into.insert(into.end(), more.begin(), more.end());
  });
}

Findings find_slow_hosts(const std::vector<Link>& links) {
  // Each direction on its own, since a host can be slow in just one.
  std::map<std::pair<std::string, bool>, Link> best;
  for (const Link& link : links) {
    for (const bool sending : {true, false}) {
      Link& kept = best.try_emplace({sending ? link.from : link.to, sending}, link).first->second;
      kept.latency = std::min(kept.latency, link.latency);
      kept.bytes_per_second = std::max(kept.bytes_per_second, link.bytes_per_second);
    }
  }
  std::vector<Link> all_best;
  all_best.reserve(best.size());
  for (const auto& [end, link] : best) all_best.push_back(link);
  if (all_best.empty()) return {};

  const Link usual = median_of(all_best);
  Findings findings;
  for (const auto& [end, link] : best) {
    const bool slow = link.bytes_per_second < usual.bytes_per_second / 3 || link.latency > (usual.latency * 5) + 1e-4;
    if (!slow || (!findings.empty() && findings.back().where == end.first)) continue;
    findings.push_back({.status = Status::warn,
                        .what = fmt::format("host {} is slow on the network", end.first),
                        .expected = fmt::format("about {}, as on most hosts", figures_of(usual)),
                        .got = fmt::format("{} at best", figures_of(link)),
                        .fix = "check its cable, port and driver, or leave it out of the job",
                        .where = end.first});
  }
  return findings;
}

std::string describe(const std::vector<Link>& links) {
  if (links.empty()) return "one host, so no link to measure";
  return fmt::format("median of {}: {}", plural(std::ssize(links), "link"), figures_of(median_of(links)));
}

}  // namespace apex_hooks

#include "python/binding/store_group.h"

#include <algorithm>
#include <random>
#include <vector>

#include <fmt/format.h>

#include <apex_hooks/finding.h>

#include "common/clock.h"
#include "distributed/rank_set.h"
#include "distributed/tree.h"
#include "distributed/wire.h"

namespace apex_hooks::python {
namespace {

// A store outlives the job's restarts, so rank 0 makes up a prefix for each attach, and shows it here until all have
// it.
constexpr const char* kRollCall = "apex-hooks/roll-call";
constexpr const char* kNothing = "-";
constexpr const char* kAllHere = "all here";

// Unlike get(), it does not wait for the key.
std::string peek(c10d::Store& store, const std::string& key) { return store.compareSet(key, kNothing, kNothing); }

// Backing off keeps thousands of early ranks from swamping the store.
void poll_until(const double& deadline, const std::function<bool()>& done) {
  for (double pause = 0.001; !done() && now() < deadline; pause = std::min(pause * 1.3, 0.5)) {
    std::this_thread::sleep_for(std::chrono::duration<double>(pause));
  }
}

std::string absence(const RankSet& absent, const Seat& seat, double timeout_seconds) {
  return to_string(Findings{
      {.what = fmt::format("{} did not attach within {} s", absent.to_string(), timeout_seconds),
       .expected = fmt::format("all {} ranks to call attach()", seat.size),
       .fix = "attach on every rank; raise `timeout` if a rank is only slow; if only some ranks train, pass their "
              "process_group, or group=\"self\""}});
}

std::string call_the_roll(c10d::Store& store, const Seat& seat, double timeout_seconds) {
  std::random_device random;
  std::string prefix = fmt::format("apex-hooks/{:08x}{:08x}", random(), random());
  store.set(kRollCall, prefix);
  const auto all_are_here = [&] { return store.add(prefix + "/here", 0) == seat.size - 1; };
  poll_until(now() + timeout_seconds, all_are_here);
  store.deleteKey(kRollCall);

  RankSet absent;
  for (int rank = all_are_here() ? seat.size : 1; rank < seat.size; ++rank) {
    if (!store.check({fmt::format("{}/here/{}", prefix, rank)})) absent |= RankSet(rank);
  }
  const std::string verdict = absent.empty() ? kAllHere : absence(absent, seat, timeout_seconds);
  store.set(prefix + "/verdict", verdict);
  if (!absent.empty()) throw CheckError(verdict);
  return prefix;
}

std::string answer_the_roll(c10d::Store& store, const Seat& seat, double timeout_seconds) {
  std::string prefix;
  std::string verdict = kNothing;
  double deadline = now() + timeout_seconds;
  poll_until(deadline, [&] {
    // The next attach may already be calling, so this one's verdict is read afterwards.
    const std::string shown = peek(store, kRollCall);
    if (!prefix.empty()) verdict = peek(store, prefix + "/verdict");
    if (verdict != kNothing) return true;
    if (shown == kNothing || shown == prefix) return false;
    prefix = shown;
    store.set(fmt::format("{}/here/{}", prefix, seat.rank), "");
    store.add(prefix + "/here", 1);
    deadline = now() + timeout_seconds + 2;  // rank 0 gives up first, and knows who is absent
    return false;
  });
  if (verdict == kAllHere) return prefix;
  throw CheckError(verdict == kNothing ? absence(RankSet(0), seat, timeout_seconds) : verdict);
}

class StoreGroup final : public Group {
 public:
  StoreGroup(const Seat& seat, const Store& connection, double timeout_seconds)
      : seat_(seat),
        post_(connection, (seat.rank == 0 ? call_the_roll : answer_the_roll)(*connection, seat, timeout_seconds),
              seat.rank, seat.size) {}

  int rank() const override { return seat_.rank; }
  int size() const override { return seat_.size; }
  int world_size() const override { return seat_.world_size; }

  bool sum(std::span<std::int64_t> values, double deadline) override {
    using Values = std::vector<std::int64_t>;
    const Tree tree(rank(), size());
    Values sums(values.begin(), values.end());
    std::optional<Message> message;
    const auto next = [&] { return await(deadline, [&] { return (message = post_.receive(kSums)).has_value(); }); };
    for (std::size_t i = 0; i < tree.children.size(); ++i) {
      if (!next()) return false;
      std::ranges::transform(sums, decode<Values>(message->bytes), sums.begin(), std::plus{});
    }
    if (!tree.is_root()) {
      post_.send(kSums, tree.parent, encode(sums));
      if (!next()) return false;
      sums = decode<Values>(message->bytes);
    }
    for (const int child : tree.children) post_.send(kSums, child, encode(sums));
    std::ranges::copy(sums, values.begin());
    return true;
  }

  void send(Channel channel, int destination, std::string bytes) override {
    post_.send(static_cast<int>(channel), destination, std::move(bytes));
  }
  std::optional<Message> receive(Channel channel) override { return post_.receive(static_cast<int>(channel)); }
  int in_flight(Channel channel) override { return post_.in_flight(static_cast<int>(channel)); }

  [[noreturn]] void abort() override { post_.abort(); }

 private:
  static constexpr int kSums = 100;  // a topic that no channel has

  Seat seat_;  // its store may be the server, which must outlive destroy_process_group()
  StorePost post_;
};

}  // namespace

std::unique_ptr<Group> store_group(const Seat& seat, double timeout_seconds) {
  return std::make_unique<StoreGroup>(seat, seat.store->clone(), timeout_seconds);
}

}  // namespace apex_hooks::python

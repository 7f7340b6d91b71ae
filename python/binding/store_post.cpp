// A rank's mailbox is a counter and a key for each number. Its owner waits on the next key, so nobody polls the store.
#include "python/binding/store_post.h"

#include <condition_variable>
#include <cstdlib>
#include <deque>
#include <map>
#include <mutex>
#include <utility>
#include <vector>

#include <fmt/format.h>

#include "common/names.h"
#include "distributed/launcher.h"
#include "distributed/tree.h"
#include "distributed/wire.h"

namespace apex_hooks::python {
namespace {

using namespace std::chrono_literals;

// The post's own topics. A receipt's text is the topic of the letter that was taken.
constexpr int kReceipt = -1, kClosed = -2, kAbort = -3;

constexpr std::size_t kMostBytesAKey = 4 << 20;  // TCPStore refuses values of 8 MiB
constexpr auto kPaceARank = 200us;               // the store then gets at most 5,000 bundles of steps a second
constexpr auto kClosingTime = 5s;
constexpr auto kLongestSilence = 24 * 24h;  // poll() takes milliseconds as an int

using Bundle = std::vector<std::pair<int, std::string>>;  // topics and texts

struct Piece {
  int source = 0;
  bool is_last = false;
  std::string bytes;

  template <class Archive>
  void serialize(Archive& archive, unsigned /*version*/) {
    archive & source & is_last & bytes;
  }
};

}  // namespace

struct StorePost::Office {
  const std::string prefix;
  const int rank;
  const int size;

  std::mutex mutex;
  std::condition_variable changed;
  std::map<int, Bundle> outbox;              // by destination
  std::map<int, std::deque<Message>> inbox;  // by topic
  std::map<int, int> in_flight;              // by topic
  bool urgent = false;
  bool closing = false;
  bool failed = false;
  bool sender_ended = false;
  bool receiver_ended = false;

  std::string mailbox(int owner) const { return fmt::format("{}/mail/{}", prefix, owner); }

  // Under the mutex.
  void post(int topic, int destination, std::string bytes) {
    if (failed) return;
    urgent = urgent || (topic == kReceipt ? std::stoi(bytes) : topic) != static_cast<int>(Channel::steps);
    outbox[destination].emplace_back(topic, std::move(bytes));
    changed.notify_all();
  }

  void write(c10d::Store& store, int destination, const std::string& bytes) const {
    for (std::size_t start = 0; start < bytes.size(); start += kMostBytesAKey) {
      const Piece piece{rank, start + kMostBytesAKey >= bytes.size(), bytes.substr(start, kMostBytesAKey)};
      store.set(fmt::format("{}/{}", mailbox(destination), store.add(mailbox(destination), 1)), encode(piece));
    }
  }

  void keep_sending(c10d::Store& store) {
    std::unique_lock lock(mutex);
    for (bool last = false; !last;) {
      changed.wait(lock, [&] { return !outbox.empty() || closing; });
      last = closing;
      const auto bundles = std::exchange(outbox, {});
      const bool has_only_steps = !std::exchange(urgent, false);
      lock.unlock();
      for (const auto& [destination, bundle] : bundles) write(store, destination, encode(bundle));
      lock.lock();
      if (has_only_steps) changed.wait_for(lock, kPaceARank * size, [&] { return urgent || closing; });
    }
    lock.unlock();
    store.add(mailbox(rank), 0);  // set() has no answer, and this one comes once it is done
  }

  void keep_receiving(c10d::Store& store) {
    store.setTimeout(kLongestSilence);
    std::map<int, std::string> begun;  // by source
    for (std::int64_t number = 1;; ++number) {
      const std::string key = fmt::format("{}/{}", mailbox(rank), number);
      const auto piece = decode<Piece>(store.get_to_str(key));
      store.deleteKey(key);
      begun[piece.source] += piece.bytes;
      if (!piece.is_last) continue;
      for (auto& [topic, bytes] : decode<Bundle>(std::exchange(begun[piece.source], {}))) {
        if (topic == kClosed) return;
        if (topic == kAbort) abort();
        const std::scoped_lock lock(mutex);
        if (topic == kReceipt) --in_flight[std::stoi(bytes)];
        if (topic != kReceipt) inbox[topic].push_back({piece.source, std::move(bytes)});
      }
    }
  }

  void run(void (Office::*work)(c10d::Store&), c10d::Store& store, bool& ended) {
    std::string failure;
    try {
      (this->*work)(store);
    } catch (const std::exception& error) {
      failure =
          fmt::format("the job's store failed, so no other rank hears from this one: {}", first_line_of(error.what()));
    }
    const std::scoped_lock lock(mutex);
    if (!failure.empty() && !std::exchange(failed, true) && !closing) print_from(rank, failure);
    ended = true;
    changed.notify_all();
  }

  [[noreturn]] void abort() {
    Tree tree(rank, size);
    if (!tree.is_root()) tree.children.push_back(tree.parent);
    std::unique_lock lock(mutex);
    for (const int neighbour : tree.children) post(kAbort, neighbour, {});
    closing = true;
    changed.wait_for(lock, kClosingTime, [&] { return sender_ended; });
    std::_Exit(1);
  }
};

StorePost::StorePost(const Store& store, std::string prefix, int rank, int size)
    : office_(new Office{std::move(prefix), rank, size}) {
  const Store second = store->clone();
  sender_ =
      std::thread([office = office_, store] { office->run(&Office::keep_sending, *store, office->sender_ended); });
  receiver_ = std::thread(
      [office = office_, second] { office->run(&Office::keep_receiving, *second, office->receiver_ended); });
}

StorePost::~StorePost() {
  std::unique_lock lock(office_->mutex);
  office_->post(kClosed, office_->rank, {});
  office_->closing = true;
  office_->changed.notify_all();
  const bool ended =
      office_->changed.wait_for(lock, kClosingTime, [&] { return office_->sender_ended && office_->receiver_ended; });
  lock.unlock();
  for (std::thread* thread : {&sender_, &receiver_}) ended ? thread->join() : thread->detach();
}

void StorePost::send(int topic, int destination, std::string bytes) {
  const std::scoped_lock lock(office_->mutex);
  ++office_->in_flight[topic];
  office_->post(topic, destination, std::move(bytes));
}

std::optional<Message> StorePost::receive(int topic) {
  const std::scoped_lock lock(office_->mutex);
  std::deque<Message>& waiting = office_->inbox[topic];
  if (waiting.empty()) return std::nullopt;
  Message message = std::move(waiting.front());
  waiting.pop_front();
  office_->post(kReceipt, message.source, std::to_string(topic));
  return message;
}

int StorePost::in_flight(int topic) {
  const std::scoped_lock lock(office_->mutex);
  return office_->in_flight[topic];
}

void StorePost::abort() { office_->abort(); }

}  // namespace apex_hooks::python

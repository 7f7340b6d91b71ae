// Ranks as threads of one process, with a count of all that they send.
#pragma once

#include <algorithm>
#include <atomic>
#include <cstdlib>
#include <deque>
#include <map>
#include <memory>
#include <mutex>
#include <thread>
#include <vector>

#include "distributed/group.h"

namespace apex_hooks::testing {

class Network {
 public:
  struct Traffic {
    std::int64_t messages = 0;
    std::int64_t bytes_sent = 0;
    std::int64_t bytes_received = 0;
    std::int64_t sums = 0;
    std::int64_t calls = 0;  // of any kind
  };

  explicit Network(int size) : traffic_(size) {}

  std::unique_ptr<Group> group(int rank) { return std::make_unique<Member>(*this, rank); }

  Traffic traffic(int rank) {
    const std::scoped_lock lock(mutex_);
    return traffic_[rank];
  }

  void run(const std::function<void(Group&)>& body) {
    std::vector<std::jthread> ranks;
    ranks.reserve(traffic_.size());
    for (int rank = 0; rank < std::ssize(traffic_); ++rank) ranks.emplace_back([&, rank] { body(*group(rank)); });
  }

 private:
  struct Sum {
    std::vector<std::int64_t> values;
    std::atomic<int> ranks = 0;
  };

  class Member final : public Group {
   public:
    Member(Network& network, int rank) : network_(network), rank_(rank) {}

    int rank() const override { return rank_; }
    int size() const override { return static_cast<int>(network_.traffic_.size()); }

    bool sum(std::span<std::int64_t> values, double deadline) override {
      auto lock = enter();
      Sum& sum = network_.sums_[traffic().sums++];
      traffic().bytes_sent += static_cast<std::int64_t>(values.size_bytes());
      sum.values.resize(values.size());
      std::ranges::transform(values, sum.values, sum.values.begin(), std::plus{});
      ++sum.ranks;
      lock.unlock();
      if (!await(deadline, [&] { return sum.ranks == size(); })) return false;
      std::ranges::copy(sum.values, values.begin());
      return true;
    }

    void send(Channel channel, int destination, std::string bytes) override {
      const auto lock = enter();
      ++traffic().messages;
      traffic().bytes_sent += std::ssize(bytes);
      ++network_.in_flight_[{channel, rank_}];
      network_.inboxes_[{channel, destination}].push_back({rank_, std::move(bytes)});
    }

    std::optional<Message> receive(Channel channel) override {
      const auto lock = enter();
      auto& inbox = network_.inboxes_[{channel, rank_}];
      if (inbox.empty()) return std::nullopt;
      Message message = std::move(inbox.front());
      inbox.pop_front();
      traffic().bytes_received += std::ssize(message.bytes);
      --network_.in_flight_[{channel, message.source}];
      return message;
    }

    int in_flight(Channel channel) override {
      const auto lock = enter();
      return network_.in_flight_[{channel, rank_}];
    }

    [[noreturn]] void abort() override { std::abort(); }

   private:
    std::unique_lock<std::mutex> enter() {
      std::unique_lock lock(network_.mutex_);
      ++traffic().calls;
      return lock;
    }
    Traffic& traffic() { return network_.traffic_[rank_]; }

    Network& network_;
    int rank_;
  };

  std::mutex mutex_;
  std::vector<Traffic> traffic_;
  std::map<std::pair<Channel, int>, std::deque<Message>> inboxes_;
  std::map<std::pair<Channel, int>, int> in_flight_;
  std::map<std::int64_t, Sum> sums_;
};

}  // namespace apex_hooks::testing

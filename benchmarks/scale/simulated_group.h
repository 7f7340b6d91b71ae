// Stands in for MpiGroup under SMPI, around the same Mailbox, and counts what passes.
//
// All ranks are in one process. They share `desks`, to wake each other and to add up their traffic.
#pragma once

#include <algorithm>
#include <cstdint>
#include <cstdlib>
#include <vector>

#include <mpi.h>
#include <simgrid/actor.h>
#include <simgrid/semaphore.h>

#include "distributed/mpi/mailbox.h"

namespace apex_hooks {

struct Traffic {
  std::int64_t bytes = 0;  // sent and received
  std::int64_t sent = 0;   // messages
  std::int64_t sums = 0;
  std::int64_t longest = 0;  // the bytes of one message
};

struct Desk {
  sg_sem_t bell = sg_sem_init(0);
  int unread = 0;
  Traffic startup;
  Traffic steps;
};

class SimulatedGroup final : public Group {
 public:
  SimulatedGroup(int rank, std::vector<Desk>& desks) : rank_(rank), desks_(desks) {}

  Traffic traffic;

  int rank() const override { return rank_; }
  int size() const override { return static_cast<int>(desks_.size()); }

  bool sum(std::span<std::int64_t> values, double /*deadline*/) override {
    ++traffic.sums;
    check_mpi(MPI_Allreduce(MPI_IN_PLACE, values.data(), static_cast<int>(values.size()), MPI_INT64_T, MPI_SUM,
                            MPI_COMM_WORLD));
    return true;
  }

  void send(Channel channel, int destination, std::string bytes) override {
    ++traffic.sent;
    count(bytes);
    ++desks_[destination].unread;
    mailbox_.send(static_cast<int>(channel), destination, std::move(bytes));
    sg_sem_release(desks_[destination].bell);
  }

  std::optional<Message> receive(Channel channel) override {
    wants_mail_ = true;
    auto message = mailbox_.receive(static_cast<int>(channel));
    if (!message) return message;
    --desks_[rank_].unread;
    count(message->bytes);
    return message;
  }

  int in_flight(Channel channel) override {
    wants_mail_ = false;
    return mailbox_.in_flight(static_cast<int>(channel));
  }

  [[noreturn]] void abort() override { std::_Exit(1); }

 private:
  // Thousands of ranks that poll an empty mailbox would be nearly all of the simulator's work.
  void idle(double /*seconds_waited*/) override {
    if (wants_mail_ && desks_[rank_].unread == 0) {
      sg_sem_acquire(desks_[rank_].bell);
    } else {
      sg_actor_sleep_for(0.01);
    }
  }

  void count(const std::string& message) {
    traffic.bytes += std::ssize(message);
    traffic.longest = std::max(traffic.longest, std::ssize(message));
  }

  int rank_;
  std::vector<Desk>& desks_;
  Mailbox mailbox_{MPI_COMM_WORLD};
  bool wants_mail_ = false;
};

}  // namespace apex_hooks

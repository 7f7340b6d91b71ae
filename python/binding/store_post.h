// Letters between ranks, through a c10d Store. Two threads of its own make every call to the store.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <thread>

#include <torch/csrc/distributed/c10d/Store.hpp>

#include "distributed/group.h"

namespace apex_hooks::python {

using Store = c10::intrusive_ptr<c10d::Store>;

/// A rank's letters on one topic arrive in the order they were sent.
class StorePost {
 public:
  /// Keys begin with `prefix`. `store` is a connection that nobody else uses.
  StorePost(const Store& store, std::string prefix, int rank, int size);
  ~StorePost();
  StorePost(const StorePost&) = delete;
  StorePost& operator=(const StorePost&) = delete;

  // These never wait. Topics are not negative.
  void send(int topic, int destination, std::string bytes);
  std::optional<Message> receive(int topic);
  int in_flight(int topic);

  /// Ends this process and, from neighbour to neighbour, those of all ranks.
  [[noreturn]] void abort();

 private:
  struct Office;
  std::shared_ptr<Office> office_;  // shared with the threads, which are left behind if the store hangs
  std::thread sender_;
  std::thread receiver_;
};

}  // namespace apex_hooks::python

#include "distributed/group.h"

#include <cstdlib>
#include <stdexcept>
#include <thread>

#include "common/clock.h"

namespace apex_hooks {
namespace {

class SingleGroup final : public Group {
 public:
  int rank() const override { return 0; }
  int size() const override { return 1; }
  bool sum(std::span<std::int64_t> /*values*/, double /*deadline*/) override { return true; }
  void send(Channel /*channel*/, int /*destination*/, std::string /*bytes*/) override {
    throw std::logic_error("a group of one has nobody to send to");
  }
  std::optional<Message> receive(Channel /*channel*/) override { return std::nullopt; }
  int in_flight(Channel /*channel*/) override { return 0; }
  [[noreturn]] void abort() override { std::_Exit(1); }
};

}  // namespace

bool Group::await(double deadline, const std::function<bool()>& done) {
  for (const double start = now(); !done(); idle(now() - start)) {
    if (now() > deadline) return false;
  }
  return true;
}

void Group::idle(double seconds_waited) {
  // Spinning would take the core from the very rank that is awaited, where ranks share cores.
  std::this_thread::sleep_for(std::chrono::microseconds(seconds_waited < 0.05 ? 50 : 1000));
}

std::unique_ptr<Group> single_group() { return std::make_unique<SingleGroup>(); }

}  // namespace apex_hooks

// A meter's counts: a ledger for each thread, and the names of its weights.
#pragma once

#include <atomic>
#include <functional>
#include <map>
#include <string>
#include <unordered_map>
#include <vector>

#include "hooks/meter.h"
#include "hooks/tap/ledger.h"

namespace apex_hooks::tap {

class Book {
 public:
  struct Identity {
    Name name = nullptr;
    bool replicated = false;
  };

  struct Binding {
    struct Weight {
      WeightId id = kNoWeight;
      std::string name;
      bool replicated = false;
    };
    std::vector<Weight> weights;
    std::function<bool(const std::string&)> replicated;  // asked about names that only mark_copy() gave
    bool second_copy = false;
  };

  Book() = default;
  ~Book();
  Book(const Book&) = delete;
  Book& operator=(const Book&) = delete;

  // For the meter.
  Tally take();
  std::int64_t no_grad_withdrawn() const { return no_grad_withdrawn_; }
  void set_paused(bool paused) { standing_.paused.set(paused); }
  void close_step() { standing_.step.add(1); }
  std::vector<WeightWork> by_weight() const;
  std::map<std::string, std::int64_t> uncounted() const;
  std::int64_t unread_masks() const;
  std::uint64_t activity() const;
  Name last_weight() const;

  // Under the lock.
  void bind(Binding binding);
  bool is_bound() const { return bound_; }
  bool has_weight(const std::string& name) const;
  bool second_copy() const { return second_copy_; }
  Identity identify(WeightId weight);
  Ledger& hold_ledger();
  static void release(Ledger& ledger) { ledger.held_ = false; }

 private:
  struct Listing {
    bool bound = false;
    bool replicated = false;
  };

  Ledger* first_ledger() const { return ledgers_.load(std::memory_order_acquire); }

  Standing standing_;
  std::atomic<Ledger*> ledgers_ = nullptr;  // a list that only grows

  std::unordered_map<std::string, Listing> names_;  // only grows, since ledgers point into it
  std::unordered_map<WeightId, Identity> weights_;
  std::function<bool(const std::string&)> replicated_;
  bool second_copy_ = false;
  bool bound_ = false;
  std::int64_t no_grad_withdrawn_ = 0;
};

}  // namespace apex_hooks::tap

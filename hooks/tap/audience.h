// Who the tap's entries go to: the books of the live meters, or a graph that is being captured.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <string>
#include <tuple>
#include <unordered_map>
#include <vector>

#include <c10/util/SmallVector.h>

#include "hooks/tap/book.h"

namespace apex_hooks::tap {

/// What operators read before anything else. It changes rarely, and under the lock.
struct alignas(kCacheLine) Notice {
  std::atomic<bool> listening;       // anyone at all. It also publishes what the kernels were installed with
  Published<bool> tracing;           // a meter that has bound weights
  Published<std::uint64_t> edition;  // changes with the audience
};
inline constinit Notice notice;

/// Entries kept for later, merged so that booking them costs no more than the model has weights.
struct Capture {
  std::map<std::tuple<Owner, Arithmetic, Phase>, std::size_t> places;
  std::vector<Entry> entries;
  std::map<Name, std::int64_t> uncounted;

  void add(const Entry& entry);
};

/// Used under the lock.
class Audience {
 public:
  void join(std::shared_ptr<Book> book);
  void leave(const Book& book);
  void bind(Book& book, Book::Binding binding);

  /// Books with bound weights hear nothing while there is a watch.
  void add_watches(int count);

  /// Captures nest; the newest gets every entry.
  void begin(Capture& capture);
  void end(const Capture& capture);

  WeightId new_id() { return ++last_id_; }
  /// The id of the copies that were marked with this name, and back.
  WeightId marked_id(const std::string& name);
  Name marked_name(WeightId weight) const;

  bool has_weight(const std::string& name) const;
  Name name_of(WeightId weight) const;

 private:
  friend class Outlet;

  void announce() const;

  std::vector<std::shared_ptr<Book>> books_;
  std::vector<Capture*> captures_;
  int watches_ = 0;
  WeightId last_id_ = kNoWeight;
  std::unordered_map<std::string, WeightId> marked_ids_;
  std::unordered_map<WeightId, Name> marked_names_;
};

inline Audience& audience() { return immortal<Audience>(); }

/// One thread's way to the audience.
class Outlet {
 public:
  Outlet() = default;
  ~Outlet();
  Outlet(const Outlet&) = delete;
  Outlet& operator=(const Outlet&) = delete;

  void add(const Entry& entry);

  /// Where add() would only write to one ledger, as under one attach(), that ledger.
  Ledger* sole_ledger() const {
    return edition_ == notice.edition.get() && ledgers_.size() == 1 ? ledgers_.front() : nullptr;
  }

  /// `op` must live for ever.
  void add_uncounted(Name op, std::int64_t calls);

 private:
  [[gnu::cold]] void refresh();
  void release();
  [[gnu::cold]] static void capture(const Entry& entry);

  std::uint64_t edition_ = 0;
  bool capturing_ = false;
  c10::SmallVector<Ledger*, 2> ledgers_;
  std::vector<std::shared_ptr<Book>> books_;  // keep the ledgers alive
};

}  // namespace apex_hooks::tap

#include "hooks/tap/notes.h"

#include <algorithm>
#include <deque>
#include <limits>
#include <unordered_map>

namespace apex_hooks::tap {
namespace {

constexpr std::uint64_t kFewestNotes = 1U << 8;
constexpr std::uint64_t kMostNotes = 1U << 19;
constexpr std::size_t kExitedThreadsKept = 256;

struct Shelf {
  std::unordered_map<std::uint64_t, std::shared_ptr<Notes>> by_thread;
  std::deque<std::uint64_t> exited;
};

}  // namespace

std::shared_ptr<Notes> Notes::open(std::uint64_t thread) {
  const auto lock = lock_shared_state();
  return immortal<Shelf>().by_thread[thread] = std::make_shared<Notes>();
}

void Notes::close(std::uint64_t thread) {
  const auto lock = lock_shared_state();
  auto& [by_thread, exited] = immortal<Shelf>();
  exited.push_back(thread);
  if (exited.size() <= kExitedThreadsKept) return;
  by_thread.erase(exited.front());
  exited.pop_front();
}

std::shared_ptr<Notes> Notes::of(std::uint64_t thread) {
  const auto lock = lock_shared_state();
  const auto& by_thread = immortal<Shelf>().by_thread;
  const auto notes = by_thread.find(thread);
  return notes != by_thread.end() ? notes->second : nullptr;
}

Notes::Notes() { ring_ = rings_.emplace_back(std::make_unique<Ring>(kFewestNotes, 0)).get(); }

void Notes::add_no_grad(std::int64_t flops) {
  auto& no_grad = (*ring_.load(std::memory_order_relaxed))[count_.load(std::memory_order_relaxed) - 1].no_grad;
  // A job that only runs inference adds to one note for ever.
  no_grad.set(std::min(no_grad.get(), std::numeric_limits<std::int64_t>::max() - flops) + flops);
}

void Notes::mark_as_scores(std::uint64_t sequence, Share masked, std::int64_t masked_flops) {
  std::uint64_t hint = 0;
  Slot* const slot = first_from(sequence, hint);
  if (slot == nullptr || slot->sequence() != sequence) return;
  if (slot->no_grad.get() != 0) slot->no_grad.add(-masked_flops);
  Note note;
  slot->load(note);
  if (note.owner.relation == Relation::operand) return;  // it is an earlier operator's, in the same custom Function
  note.owner.relation = Relation::attention;
  note.masked = masked;
  slot->store(note);
}

std::optional<Note> Notes::nearest(std::uint64_t sequence) {
  std::uint64_t after = 0;
  first_from(sequence + 1, after);
  Ring& ring = *ring_.load(std::memory_order_acquire);
  if (after <= ring.oldest(count_.load(std::memory_order_acquire))) return std::nullopt;
  Note note;
  ring[after - 1].load(note);
  return note;
}

[[gnu::hot]] Notes::Slot* Notes::first_from(std::uint64_t sequence, std::uint64_t& hint) {
  const std::uint64_t count = count_.load(std::memory_order_acquire);
  Ring& ring = *ring_.load(std::memory_order_acquire);
  std::uint64_t low = ring.oldest(count);
  if (count > low && ring[count - 1].sequence() == sequence) return &ring[hint = count - 1];
  for (std::uint64_t high = count; low < high;) {
    const std::uint64_t middle = low + (high - low) / 2;
    if (ring[middle].sequence() < sequence) {
      low = middle + 1;
    } else {
      high = middle;
    }
  }
  hint = low;
  return low < count ? &ring[low] : nullptr;
}

Notes::Ring& Notes::grow() {
  Ring& old = *rings_.back();
  if (old.slots.size() == kMostNotes) return old;
  const std::uint64_t count = count_.load(std::memory_order_relaxed);
  Ring& ring = *rings_.emplace_back(std::make_unique<Ring>(2 * old.slots.size(), old.oldest(count)));
  for (std::uint64_t index = ring.start; index < count; ++index) {
    Note note;
    old[index].load(note);
    ring[index].store(note);
    ring[index].no_grad.set(old[index].no_grad.get());
    ring[index].step.set(old[index].step.get());
    ring[index].was_read.set(old[index].was_read.get());
  }
  ring_.store(&ring, std::memory_order_release);
  return ring;
}

}  // namespace apex_hooks::tap

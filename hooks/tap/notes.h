// What forward operators leave for their backward, under the sequence number of their autograd node.
#pragma once

#include <array>
#include <atomic>
#include <bit>
#include <cstdint>
#include <cstring>
#include <memory>
#include <optional>
#include <vector>

#include <c10/macros/Macros.h>

#include "hooks/tap/band.h"
#include "hooks/tap/entry.h"
#include "hooks/tap/sharing.h"

namespace apex_hooks::tap {

/// The head sizes that the job asked for, where a kernel may be given padded ones; 0 where it is given the real ones.
struct HeadSizes {
  std::uint16_t key = 0;
  std::uint16_t value = 0;
};

struct Note {
  std::uint64_t sequence = 0;
  Share masked = {};  // of a product that is part of attention

  Owner owner = {};
  DeclaredMask mask = {};
  HeadSizes heads = {};
  std::uint16_t signature = 0;  // of the operands' shapes, to know the operator if it is run again

  // How many sequence numbers were taken while the scopes had been open.
  std::uint8_t mask_age = 0;
  std::uint8_t classing_age : 7 = 0;

  // The operator made no node. If it ran inside a custom Function, that has this number or one just before it.
  std::uint8_t tentative : 1 = 0;
};

/// The notes of one thread, whose sequence numbers are its own. That thread writes them, and any thread reads.
///
/// They are a ring in order of sequence number. A note is overwritten once its graph has been freed by backward or is
/// many steps old; otherwise the ring grows, up to a limit.
class Notes {
 public:
  /// Makes the calling thread's notes. Those of the last threads to exit stay, as their graphs may outlive them.
  static std::shared_ptr<Notes> open(std::uint64_t thread);
  static void close(std::uint64_t thread);
  static std::shared_ptr<Notes> of(std::uint64_t thread);

  static void count_step() { steps_.fetch_add(1, std::memory_order_relaxed); }

  Notes();

  // For the writer. The first note under a number stands.
  bool has_room_for(std::uint64_t sequence) const { return sequence >= next_sequence_; }
  void leave(const Note& note, std::int64_t no_grad);
  void add_no_grad(std::int64_t flops);  // to the newest note
  /// The product under that number, which was booked in full, has turned out to make attention's scores.
  void mark_as_scores(std::uint64_t sequence, Share masked, std::int64_t masked_flops);

  struct Reader {
    Note note;
    std::int64_t no_grad = 0;  // booked under the note's number; only its first reading has any
    std::uint64_t hint = 0;    // where the last search ended: backward mostly reads notes in turn
  };

  /// Reads the note under `sequence`, or else the tentative one that follows it. False if there is none.
  /// `for_last_time` says that the graph is being freed.
  bool read(std::uint64_t sequence, bool for_last_time, Reader& reader);

  /// The last note that is not after `sequence`.
  std::optional<Note> nearest(std::uint64_t sequence);

 private:
  struct alignas(kCacheLine) Slot {
    static constexpr std::uint32_t kExpired = 0;
    static constexpr std::size_t kWords = sizeof(Note) / sizeof(std::uint64_t);

    std::array<Published<std::uint64_t>, kWords> words;
    Published<std::int64_t> no_grad;
    Published<std::uint32_t> step;
    Published<bool> was_read;

    std::uint64_t sequence() const { return words[0].get(); }
    void load(Note& note) const {
#pragma GCC unroll 8
      for (std::size_t i = 0; i < words.size(); ++i) {
        const std::uint64_t word = words[i].get();
        std::memcpy(reinterpret_cast<std::byte*>(&note) + i * sizeof(word), &word, sizeof(word));
      }
    }
    void store(const Note& note) {
      const auto plain = std::bit_cast<std::array<std::uint64_t, kWords>>(note);
#pragma GCC unroll 8
      for (std::size_t i = 0; i < plain.size(); ++i) words[i].set(plain[i]);
    }
  };
  static_assert(sizeof(Slot) == kCacheLine);

  struct Ring {
    Ring(std::uint64_t size, std::uint64_t start) : slots(size), mask(size - 1), start(start) {}
    Slot& operator[](std::uint64_t index) { return slots[index & mask]; }
    std::uint64_t oldest(std::uint64_t count) const { return count - start > mask ? count - mask - 1 : start; }

    std::vector<Slot> slots;
    std::uint64_t mask;
    std::uint64_t start;  // the oldest note that it ever held
  };

  Slot* first_from(std::uint64_t sequence, std::uint64_t& hint);
  [[gnu::cold]] Ring& grow();

  static constexpr std::uint32_t kLifeInSteps = 64;
  [[gnu::visibility("hidden")]] alignas(kCacheLine) static inline constinit std::atomic<std::uint32_t> steps_ =
      kLifeInSteps;

  std::atomic<Ring*> ring_ = nullptr;
  std::atomic<std::uint64_t> count_ = 0;
  std::uint64_t next_sequence_ = 0;
  std::vector<std::unique_ptr<Ring>> rings_;  // a reader may still be in an outgrown one
};

inline void Notes::leave(const Note& note, std::int64_t no_grad) {
  const std::uint64_t index = count_.load(std::memory_order_relaxed);
  const std::uint32_t step = steps_.load(std::memory_order_relaxed);
  Ring& ring = *ring_.load(std::memory_order_relaxed);
  const bool is_needed = step - ring[index].step.get() < kLifeInSteps;
  Slot& slot = is_needed ? grow()[index] : ring[index];
  slot.store(note);
  slot.no_grad.set(no_grad);
  slot.step.set(step);
  slot.was_read.set(false);
  next_sequence_ = note.sequence + 1;
  count_.store(index + 1, std::memory_order_release);
  __builtin_prefetch(&ring[index + 1], 1);
}

inline bool Notes::read(std::uint64_t sequence, bool for_last_time, Reader& reader) {
  constexpr std::uint64_t kMostInnerFunctions = 16;
  Ring& ring = *ring_.load(std::memory_order_acquire);
  Slot* slot = &ring[--reader.hint];
  if (slot->sequence() != sequence || sequence == 0) [[unlikely]] {  // an empty slot has 0
    slot = first_from(sequence, reader.hint);
    if (slot == nullptr) return false;
  }
  __builtin_prefetch(&ring[reader.hint - 1], 1);
  slot->load(reader.note);
  if (C10_UNLIKELY(reader.note.sequence - sequence > (reader.note.tentative ? kMostInnerFunctions : 0))) return false;
  reader.no_grad = C10_UNLIKELY(slot->was_read.get()) ? 0 : slot->no_grad.get();
  slot->was_read.set(true);
  if (C10_LIKELY(for_last_time)) slot->step.set(Slot::kExpired);
  return true;
}

}  // namespace apex_hooks::tap

#include "hooks/tap/recorder.h"

#include <algorithm>
#include <sstream>

#include <ATen/record_function.h>
#include <pthread.h>

#include "common/names.h"
#include "hooks/tap/compiled_run.h"
#include "hooks/tap/graph.h"

namespace apex_hooks::tap {
namespace {

bool is_sparse(const Call& call) {
  c10::DispatchKeySet sparse({c10::DispatchKey::Sparse, c10::DispatchKey::SparseCsr});
  return ((call.left().key_set() | call.right().key_set()).raw_repr() & sparse.raw_repr()) != 0;
}

bool is_batched(const Call& call) { return call.op.formula->family == Family::product && call.result.dim() > 2; }

std::int64_t input_rows(const Call& call, bool weight_is_left) {
  const at::Tensor& input = weight_is_left ? call.right() : call.left();
  if (input.is_nested()) return input.numel() / input.size(-1);
  const auto sizes = input.sizes();
  const std::size_t summed = sizes.size() - (weight_is_left && sizes.size() > 1 ? 2 : 1);
  std::int64_t rows = 1;
  for (std::size_t dim = 0; dim < sizes.size(); ++dim) rows *= dim == summed ? 1 : sizes[dim];
  return rows;
}

Arithmetic arithmetic_of(const Call& call) {
  return tap::arithmetic_of(call.left().scalar_type(), call.left().is_cuda(), call.op.formula->tf32);
}

void move_to_masked(Entry& entry, Share share) {
  const std::int64_t masked = share.of(entry.flops);
  entry.flops -= masked;
  entry.masked += masked;
  entry.no_grad = std::clamp(entry.no_grad, -entry.flops, entry.flops);
}

std::uint8_t age(std::uint64_t since, std::uint64_t sequence) {
  return static_cast<std::uint8_t>(std::min<std::uint64_t>(sequence + 1 - since, 127));
}

}  // namespace

// A key's destructor runs after those of thread_local objects, which may still run operators.
Recorder& Recorder::start() {
  static const pthread_key_t key = [] {
    pthread_key_t made = {};
    pthread_key_create(&made, [](void* /*recorder*/) { delete std::exchange(current_, nullptr); });
    return made;
  }();
  current_ = new Recorder;
  pthread_setspecific(key, current_);
  return *current_;
}

Recorder::Recorder() : thread_(at::RecordFunction::currentThreadId()) {}

Recorder::~Recorder() {
  if (notes_ != nullptr) Notes::close(thread_);
}

// The job's operators push this code out of the cache, and one straight stretch comes back faster than many. So it is
// flattened, and what is rare is marked or kept out of line.
[[gnu::hot, gnu::flatten]] void Recorder::record(Call& call) noexcept {
  try {
    if (call.has_operands() && !is_sparse(call)) [[likely]] {
      const bool grad_mode = visit_.grad_mode();
      Phase phase = call.op.formula->is_backward ? Phase::backward : Phase::forward;
      if (compiled != nullptr) [[unlikely]] {
        compiled->follow(call);
      }
      const Note* note = nullptr;
      if (visit_.follow()) {
        if (call.op.formula->is_backward) call.node = visit_.builtin_node();
        phase = compiled == nullptr && visit_.is_plain() ? Phase::backward : visit_.phase_of(call);
        note = visit_.note();
        if (compiled != nullptr && compiled->is_forward_work()) phase = Phase::recompute;
      }
      ++calls_;
      if (phase == Phase::backward ? record_backward(call, note, grad_mode) : record_forward(call, phase, grad_mode))
        return;
    }
  } catch (...) {  // NOLINT(bugprone-empty-catch): it is reported below, and the job goes on
  }
  record_uncounted(call.op.name);
}

[[gnu::noinline]] void Recorder::record_uncounted(const std::string& op) noexcept {
  ++calls_;
  try {
    outlet.add_uncounted(&op, 1);
  } catch (const std::bad_alloc&) {  // NOLINT(bugprone-empty-catch): the job will meet it soon enough
  }
}

bool Recorder::trains(bool grad_mode) const { return grad_mode || (compiled != nullptr && compiled->trains()); }

// Work that is run again is under the scopes that it first ran under, unless it opens its own.
Classing Recorder::apply_scopes(Call& call, Phase phase) {
  call.mask = masks.current().value;
  Classing classing = classings.current().value;
  if (phase == Phase::recompute) [[unlikely]] {
    const Visit::Surroundings& original = visit_.surroundings();
    if (!call.mask.given) call.mask = original.mask;
    if (classing == Classing::by_weight) classing = original.classing;
    if (visit_.starts_recompute()) previous_weight_ = original.weight;
  }
  if (attention != nullptr) call.heads = attention->heads;
  return classing;
}

bool Recorder::record_forward(Call& call, Phase phase, bool grad_mode) {
  const Classing classing = apply_scopes(call, phase);
  std::optional<Cost> cost = call.op.formula->cost(call);
  if (!cost) [[unlikely]] {
    return false;
  }

  const Family family = call.op.formula->family;
  const bool is_attention = family == Family::attention || attention != nullptr;
  const Operand operand = is_attention ? Operand{} : find_weight(call);
  Entry entry = {.owner = {previous_weight_, Relation::follower, classing},
                 .arithmetic = arithmetic_of(call),
                 .phase = phase,
                 .flops = cost->flops - cost->masked,
                 .masked = cost->masked};
  if (operand.weight != kNoWeight) {
    entry.owner = {previous_weight_ = operand.weight, Relation::operand, classing};
    if (family == Family::product) entry.rows = input_rows(call, operand.is_left);
  } else if (is_attention || is_batched(call)) {
    entry.owner.relation = Relation::attention;
  }
  if (phase == Phase::recompute) [[unlikely]] {
    rebook_as_recompute();
    if (trains(grad_mode)) entry.no_grad = -visit_.reclaim_no_grad(phase, entry.flops);
  } else if (!trains(grad_mode)) {
    entry.no_grad = entry.flops;
  }

  const std::uint64_t sequence = own_sequence(call.left(), call.right(), grad_mode, thread_);
  Share masked;
  if (family == Family::product && attention != nullptr && !call.left().is_nested()) {
    masked = masked_share(Band::causal_if(attention->causal), call.mask, attention->queries, attention->keys);
    cost->unread_mask = std::exchange(attention->unread_mask, false);
    move_to_masked(entry, masked);
  } else if (family == Family::product && call.mask.given && operand.weight == kNoWeight) {
    masked = recognise_attention(call, entry, sequence);
  }
  entry.unread_masks = cost->unread_mask && !call.mask.given && phase == Phase::forward ? 1 : 0;
  outlet.add(entry);
  leave_note(call, entry, masked, sequence, grad_mode);
  return true;
}

bool Recorder::record_backward(Call& call, const Note* note, bool grad_mode) {
  Entry entry = {.arithmetic = arithmetic_of(call), .phase = Phase::backward};
  Share masked;
  if (note != nullptr) {
    entry.owner = note->owner;
    masked = note->masked;
    call.mask = note->mask;
    call.heads = note->heads;
  }
  if (note == nullptr || note->tentative) [[unlikely]] {
    // A hand-written backward may serve many forward operators, and may open scopes of its own.
    const bool is_attention = call.op.formula->family == Family::attention;
    if (const WeightId weight = is_attention ? kNoWeight : find_weight(call).weight; weight != kNoWeight) {
      entry.owner = {weight, Relation::operand, entry.owner.classing};
      masked = {};
    }
    if (classings.current().owner != nullptr) entry.owner.classing = classings.current().value;
    if (masks.current().owner != nullptr) call.mask = masks.current().value;
  }

  const std::optional<Cost> cost = call.op.formula->cost(call);
  if (!cost) [[unlikely]] {
    return false;
  }
  entry.flops = cost->flops - cost->masked;
  entry.masked = cost->masked;
  if (masked.part != 0 && call.op.formula->family == Family::product) move_to_masked(entry, masked);
  if (note != nullptr && note->tentative) [[unlikely]] {
    entry.no_grad = -visit_.reclaim_no_grad(Phase::backward, entry.flops);
    visit_.doubt(entry);
  }
  if (compiled != nullptr) [[unlikely]] {
    const Operand operand = call.op.formula->family == Family::attention ? Operand{} : find_weight(call);
    compiled->find_owner(call, operand.weight, operand.is_left, entry, outlet);
  }
  outlet.add(entry);
  if (grad_mode) [[unlikely]] {
    leave_note(call, entry, masked, own_sequence(call.left(), call.right(), grad_mode, thread_), grad_mode);
  }
  return true;
}

[[gnu::noinline]] void Recorder::rebook_as_recompute() {
  for (const Entry& entry : visit_.take_mistaken()) {
    outlet.add(entry.undone());
    outlet.add({entry.owner, entry.arithmetic, Phase::recompute, entry.flops});
  }
}

[[gnu::hot, gnu::noinline]] Recorder::Operand Recorder::find_weight(const Call& call) {
  if (!notice.tracing.get()) return {};
  if (const WeightId weight = weights.find(call.right())) return {weight, false};
  if (const WeightId weight = weights.find(call.left())) return {weight, true};
  if (compiled != nullptr && compiled->copied_weight()) return {compiled->copied_weight(), compiled->copy_is_left()};
  if (const WeightId weight = weights.trace(call.right())) return {weight, false};
  return {weights.trace(call.left()), true};
}

[[gnu::noinline]] Share Recorder::recognise_attention(const Call& call, Entry& entry, std::uint64_t sequence) {
  const at::Tensor& left = call.left();
  if (left.is_nested() || left.dim() < 2 || call.result.dim() != left.dim() || entry.flops == 0) return {};
  const bool batched = left.dim() > 2;
  const ProductShape shape = {batched ? left.size(0) : 1, left.size(-2), left.size(-1), call.result.size(-1), batched};

  squares.forget_before(notice.edition.get());
  std::optional<Share> masked;
  squares.take_used_by(shape, [&](const Squares::Candidate& scores) {
    masked = scores.masked();
    if (scores.entry.flops == 0) return;
    Entry corrected = scores.entry;
    corrected.owner.relation = Relation::attention;
    move_to_masked(corrected, *masked);
    outlet.add(scores.entry.undone());
    outlet.add(corrected);
    if (notes_ != nullptr) notes_->mark_as_scores(scores.sequence, *masked, corrected.masked);
  });

  // Even a product that uses scores may make some: with heads as wide as the sequence is long, their shapes are alike.
  Squares::Candidate candidate = {.shape = shape, .mask = call.mask, .entry = entry, .sequence = sequence};
  if (masked) {
    candidate.entry = {};
    entry.owner.relation = Relation::attention;
    move_to_masked(entry, *masked);
  }
  squares.add(candidate);
  return masked.value_or(Share{});
}

void Recorder::leave_note(const Call& call, const Entry& entry, Share masked, std::uint64_t sequence, bool grad_mode) {
  if (sequence == kNoSequence) return;
  if (notes_ == nullptr) notes_ = Notes::open(thread_);
  std::int64_t no_grad = std::max<std::int64_t>(entry.no_grad, 0);
  if (entry.phase == Phase::recompute && !trains(grad_mode)) [[unlikely]] {
    no_grad = visit_.reclaim_no_grad(entry.phase, entry.flops);  // a teacher's, unless a Function's backward claims it
  }
  if (!notes_->has_room_for(sequence)) {
    if (no_grad != 0) notes_->add_no_grad(no_grad);
    return;
  }
  Note note = {sequence, masked, entry.owner, call.mask, call.heads};
  if (!grad_mode) {
    note.tentative = 1;
    note.signature = signature_of(call);
    note.mask_age = age(masks.current().since, sequence);
    note.classing_age = age(classings.current().since, sequence);
  }
  notes_->leave(note, no_grad);
}

void Recorder::explain(c10::Error& error, const Call& call) noexcept {
  try {
    if (!notice.tracing.get() || !call.has_operands()) return;
    const Operand operand = call.op.formula->family == Family::attention ? Operand{} : find_weight(call);
    const bool has_weight = operand.weight != kNoWeight;
    const auto lock = lock_shared_state();
    const Name name = audience().name_of(has_weight ? operand.weight : previous_weight_);
    std::ostringstream text;
    text.imbue(std::locale::classic());
    if (name != nullptr) text << (has_weight ? "in " : "after ") << module_of(*name) << ": ";
    text << call.op.name << " of " << call.left().sizes() << " and " << call.right().sizes();
    if (name != nullptr && has_weight) text << ", the " << (operand.is_left ? "first" : "second") << " from " << *name;
    error.add_context(text.str());
  } catch (...) {  // NOLINT(bugprone-empty-catch): the job's own error matters more
  }
}

}  // namespace apex_hooks::tap

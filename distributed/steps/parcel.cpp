#include "distributed/steps/parcel.h"

#include "distributed/wire.h"

namespace apex_hooks {

// The structured binding stops this from compiling if a type gains a field that is not listed here.
#define SEND_FIELDS(Type, ...)                                                                                   \
  template <class Archive>                                                                                       \
  void serialize(Archive& archive, Type& value, unsigned /*version*/) { /* NOLINT(bugprone-macro-parentheses) */ \
    auto& [__VA_ARGS__] = value;                                                                                 \
    [&](auto&... fields) { (archive & ... & fields); }(__VA_ARGS__);                                             \
  }

SEND_FIELDS(WideFlops, forward, backward, recompute, duplicate, masked, no_grad)
SEND_FIELDS(Amount, on_first_stage, on_last_stage)
SEND_FIELDS(Mean, sum, weight, terms)
SEND_FIELDS(LossMean, by_tokens, by_samples, equally)
SEND_FIELDS(AtPeak, model, repeated, masked)
SEND_FIELDS(Busy, most, rank, total, ranks)
SEND_FIELDS(Imprint, step, shard, hash, tensor, rank, ranks)
SEND_FIELDS(Sighting, kind, step, rank, message)
SEND_FIELDS(ModuleWork, parameters, forward, backward, attention)
SEND_FIELDS(FirstStep, tokens, samples, masked, modules)
SEND_FIELDS(Sample, first_step, last_step, ranks, devices, seconds, slowest_rank, ended, tokens, samples, loss, flops,
            at_peak, rank_seconds, waiting, phases, mpi_calls, mpi_bytes, mpi_seconds, metrics, ranks_seeing_waits,
            ranks_seeing_mpi, busy, imprints, sightings, first, letters)
SEND_FIELDS(Farewell::Pause, seconds, flops)
SEND_FIELDS(Farewell::Peak, bytes, rank)
SEND_FIELDS(Farewell::Rank, rank, steps, seconds, waiting, model_flops)
SEND_FIELDS(Farewell, totals, wall_seconds, pauses, host_memory, device_memory, modules, expert_tokens, busiest,
            uncounted, unread_masks)

template <class Archive>
void serialize(Archive& archive, Parcel& parcel, unsigned /*version*/) {
  bool is_last = parcel.farewell.has_value();
  archive & parcel.samples & is_last;
  if (is_last) archive&(parcel.farewell ? *parcel.farewell : parcel.farewell.emplace());
}

std::string to_bytes(const Parcel& parcel) { return encode(parcel); }

Parcel parcel_from(std::string bytes) { return decode<Parcel>(std::move(bytes)); }

}  // namespace apex_hooks

#include "distributed/steps/parcel.h"

#include <type_traits>

#include <boost/serialization/binary_object.hpp>

#include "distributed/wire.h"

namespace apex_hooks {

namespace {

// Boost looks up the type of each object that it meets, at a cost that a sample cannot afford for every field.
template <class Archive, class Field>
void send_field(Archive& archive, Field& field) {
  if constexpr (std::is_trivially_copyable_v<Field>) {
    archive& boost::serialization::make_binary_object(&field, sizeof field);
  } else if constexpr (requires { field.empty(); }) {
    bool has_any = !field.empty();
    archive & has_any;
    if (has_any) archive & field;
  } else {
    serialize(archive, field, 0);
  }
}

}  // namespace

// The structured binding stops this from compiling if a type gains a field that is not listed here.
#define SEND_FIELDS(Type, ...)                                                                                   \
  template <class Archive>                                                                                       \
  void serialize(Archive& archive, Type& value, unsigned /*version*/) { /* NOLINT(bugprone-macro-parentheses) */ \
    auto& [__VA_ARGS__] = value;                                                                                 \
    [&](auto&... fields) { (send_field(archive, fields), ...); }(__VA_ARGS__);                                   \
  }

SEND_FIELDS(Mean, sum, weight, terms)
SEND_FIELDS(Busy, most, rank, total, ranks)
SEND_FIELDS(Imprint, step, shard, hash, tensor, rank, ranks)
SEND_FIELDS(Sighting, kind, step, rank, message)
SEND_FIELDS(ModuleWork, parameters, forward, backward, attention)
SEND_FIELDS(FirstStep, tokens, samples, masked, modules)
SEND_FIELDS(Sample, first_step, last_step, ranks, devices, seconds, slowest_rank, ended, tokens, samples, loss, flops,
            at_peak, rank_seconds, waiting, phases, mpi_calls, mpi_bytes, mpi_seconds, metrics, ranks_seeing_waits,
            ranks_seeing_mpi, busy, imprints, sightings, first, letters)
SEND_FIELDS(Farewell::Pause, seconds, flops)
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

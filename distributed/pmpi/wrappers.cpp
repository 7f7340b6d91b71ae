// Times a job's MPI calls through the standard profiling layer. A call's bytes are those that this rank puts into it.
#include <chrono>
#include <numeric>

#include <mpi.h>

#include "distributed/pmpi/activity.h"

extern "C" {
apex_hooks::MpiActivity apex_hooks_mpi_activity;
}

namespace {

auto& activity = apex_hooks_mpi_activity;

template <class Bytes, class Call>
int timed(const char* name, const Bytes& bytes, const Call& call) {
  const std::thread::id self = std::this_thread::get_id();
  const std::thread::id trainer = activity.trainer;
  if (trainer == std::thread::id() || activity.muted == self) return call();

  activity.current_call = name;
  const auto start = std::chrono::steady_clock::now();
  const int result = call();
  const std::int64_t nanoseconds = std::chrono::nanoseconds(std::chrono::steady_clock::now() - start).count();
  activity.current_call = nullptr;

  ++activity.calls;
  activity.nanoseconds += nanoseconds;
  if (self == trainer) activity.trainer_nanoseconds += nanoseconds;
  if (result == MPI_SUCCESS) activity.bytes += bytes();  // only now are the arguments known to be sound
  return result;
}

std::int64_t bytes_of(std::int64_t count, MPI_Datatype type) {
  MPI_Count size = 0;
  if (count > 0) PMPI_Type_size_x(type, &size);
  return count * size;
}

int size_of(MPI_Comm comm) {
  int between_groups = 0;
  int size = 0;
  PMPI_Comm_test_inter(comm, &between_groups);
  (between_groups != 0 ? PMPI_Comm_remote_size : PMPI_Comm_size)(comm, &size);
  return size;
}

int rank_in(MPI_Comm comm) {
  int rank = 0;
  PMPI_Comm_rank(comm, &rank);
  return rank;
}

std::int64_t total(const int* counts, MPI_Comm comm) {
  return std::accumulate(counts, counts + size_of(comm), std::int64_t{0});
}

}  // namespace

// NOLINTBEGIN(bugprone-macro-parentheses, readability-inconsistent-declaration-parameter-name)
#define UNPACK(...) __VA_ARGS__
#define WRAP(name, parameters, arguments, bytes)                                                                \
  extern "C" int MPI_##name parameters {                                                                        \
    return timed("MPI_" #name, [&]() -> std::int64_t { return bytes; }, [&] { return PMPI_##name arguments; }); \
  }
#define WRAP_BOTH(name, nonblocking, parameters, arguments, bytes) \
  WRAP(name, parameters, arguments, bytes)                         \
  WRAP(nonblocking, (UNPACK parameters, MPI_Request * request), (UNPACK arguments, request), bytes)

using In = const void*;
using Out = void*;
using Type = MPI_Datatype;
using Counts = const int*;

// clang-format off
WRAP_BOTH(Barrier, Ibarrier, (MPI_Comm comm), (comm), 0)
WRAP_BOTH(Bcast, Ibcast, (Out data, int n, Type type, int root, MPI_Comm comm), (data, n, type, root, comm),
          rank_in(comm) == root ? bytes_of(n, type) : 0)
WRAP_BOTH(Reduce, Ireduce, (In in, Out out, int n, Type type, MPI_Op op, int root, MPI_Comm comm),
          (in, out, n, type, op, root, comm), bytes_of(n, type))
WRAP_BOTH(Allreduce, Iallreduce, (In in, Out out, int n, Type type, MPI_Op op, MPI_Comm comm),
          (in, out, n, type, op, comm), bytes_of(n, type))
WRAP_BOTH(Reduce_scatter, Ireduce_scatter, (In in, Out out, Counts ns, Type type, MPI_Op op, MPI_Comm comm),
          (in, out, ns, type, op, comm), bytes_of(total(ns, comm), type))
WRAP_BOTH(Reduce_scatter_block, Ireduce_scatter_block, (In in, Out out, int n, Type type, MPI_Op op, MPI_Comm comm),
          (in, out, n, type, op, comm), bytes_of(n, type) * size_of(comm))
WRAP_BOTH(Gather, Igather, (In in, int n, Type type, Out out, int m, Type out_type, int root, MPI_Comm comm),
          (in, n, type, out, m, out_type, root, comm), in == MPI_IN_PLACE ? bytes_of(m, out_type) : bytes_of(n, type))
WRAP_BOTH(Gatherv, Igatherv,
          (In in, int n, Type type, Out out, Counts ms, Counts at, Type out_type, int root, MPI_Comm comm),
          (in, n, type, out, ms, at, out_type, root, comm),
          in == MPI_IN_PLACE ? bytes_of(ms[root], out_type) : bytes_of(n, type))
WRAP_BOTH(Scatter, Iscatter, (In in, int n, Type type, Out out, int m, Type out_type, int root, MPI_Comm comm),
          (in, n, type, out, m, out_type, root, comm), rank_in(comm) == root ? bytes_of(n, type) * size_of(comm) : 0)
WRAP_BOTH(Scatterv, Iscatterv,
          (In in, Counts ns, Counts from, Type type, Out out, int m, Type out_type, int root, MPI_Comm comm),
          (in, ns, from, type, out, m, out_type, root, comm), rank_in(comm) == root ? bytes_of(total(ns, comm), type) : 0)
WRAP_BOTH(Allgather, Iallgather, (In in, int n, Type type, Out out, int m, Type out_type, MPI_Comm comm),
          (in, n, type, out, m, out_type, comm), bytes_of(m, out_type))
WRAP_BOTH(Allgatherv, Iallgatherv,
          (In in, int n, Type type, Out out, Counts ms, Counts at, Type out_type, MPI_Comm comm),
          (in, n, type, out, ms, at, out_type, comm),
          in == MPI_IN_PLACE ? bytes_of(ms[rank_in(comm)], out_type) : bytes_of(n, type))
WRAP_BOTH(Alltoall, Ialltoall, (In in, int n, Type type, Out out, int m, Type out_type, MPI_Comm comm),
          (in, n, type, out, m, out_type, comm), bytes_of(m, out_type) * size_of(comm))
WRAP_BOTH(Alltoallv, Ialltoallv,
          (In in, Counts ns, Counts from, Type type, Out out, Counts ms, Counts at, Type out_type, MPI_Comm comm),
          (in, ns, from, type, out, ms, at, out_type, comm),
          in == MPI_IN_PLACE ? bytes_of(total(ms, comm), out_type) : bytes_of(total(ns, comm), type))

WRAP_BOTH(Send, Isend, (In in, int n, Type type, int to, int tag, MPI_Comm comm), (in, n, type, to, tag, comm),
          bytes_of(n, type))
WRAP_BOTH(Ssend, Issend, (In in, int n, Type type, int to, int tag, MPI_Comm comm), (in, n, type, to, tag, comm),
          bytes_of(n, type))
WRAP(Recv, (Out out, int n, Type type, int from, int tag, MPI_Comm comm, MPI_Status* status),
     (out, n, type, from, tag, comm, status), 0)
WRAP(Irecv, (Out out, int n, Type type, int from, int tag, MPI_Comm comm, MPI_Request* request),
     (out, n, type, from, tag, comm, request), 0)
WRAP(Sendrecv, (In in, int n, Type type, int to, int tag, Out out, int m, Type out_type, int from, int from_tag,
                MPI_Comm comm, MPI_Status* status),
     (in, n, type, to, tag, out, m, out_type, from, from_tag, comm, status), bytes_of(n, type))
WRAP(Probe, (int from, int tag, MPI_Comm comm, MPI_Status* status), (from, tag, comm, status), 0)

WRAP(Wait, (MPI_Request* one, MPI_Status* status), (one, status), 0)
WRAP(Waitall, (int n, MPI_Request* all, MPI_Status* statuses), (n, all, statuses), 0)
WRAP(Waitany, (int n, MPI_Request* all, int* which, MPI_Status* status), (n, all, which, status), 0)
WRAP(Waitsome, (int n, MPI_Request* all, int* done, int* which, MPI_Status* statuses), (n, all, done, which, statuses), 0)
WRAP(Test, (MPI_Request* one, int* done, MPI_Status* status), (one, done, status), 0)
WRAP(Testall, (int n, MPI_Request* all, int* done, MPI_Status* statuses), (n, all, done, statuses), 0)
// clang-format on
// NOLINTEND(bugprone-macro-parentheses, readability-inconsistent-declaration-parameter-name)

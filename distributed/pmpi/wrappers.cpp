// Times a job's MPI calls through the standard profiling layer. A call's bytes are those that this rank puts into it.
#include <chrono>
#include <numeric>

#include <mpi.h>

#include "distributed/mpi/communicator.h"
#include "distributed/pmpi/activity.h"

extern "C" {
apex_hooks::MpiActivity apex_hooks_mpi_activity;
}

namespace {

using apex_hooks::rank_in;
using apex_hooks::size_of;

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

// MPI_ROOT stands for this rank itself, in a call that gathers from another group.
std::int64_t bytes_to(int rank, std::int64_t count, MPI_Datatype type) {
  return rank == MPI_PROC_NULL || rank == MPI_ROOT ? 0 : bytes_of(count, type);
}

bool is_between_groups(MPI_Comm comm) {
  int between_groups = 0;
  PMPI_Comm_test_inter(comm, &between_groups);
  return between_groups != 0;
}

bool is_root(int root, MPI_Comm comm) { return root == (is_between_groups(comm) ? MPI_ROOT : rank_in(comm)); }

int peers_in(MPI_Comm comm) {
  int size = size_of(comm);
  if (is_between_groups(comm)) PMPI_Comm_remote_size(comm, &size);
  return size;
}

std::int64_t total(const int* counts, int ranks) { return std::accumulate(counts, counts + ranks, std::int64_t{0}); }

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
#define WRAP_SEND(name, nonblocking)                                                      \
  WRAP_BOTH(name, nonblocking, (In in, int n, Type type, int to, int tag, MPI_Comm comm), \
            (in, n, type, to, tag, comm), bytes_to(to, n, type))

using In = const void*;
using Out = void*;
using Type = MPI_Datatype;
using Counts = const int*;

// clang-format off
WRAP_BOTH(Barrier, Ibarrier, (MPI_Comm comm), (comm), 0)
WRAP_BOTH(Bcast, Ibcast, (Out data, int n, Type type, int root, MPI_Comm comm), (data, n, type, root, comm),
          is_root(root, comm) ? bytes_of(n, type) : 0)
WRAP_BOTH(Reduce, Ireduce, (In in, Out out, int n, Type type, MPI_Op op, int root, MPI_Comm comm),
          (in, out, n, type, op, root, comm), bytes_to(root, n, type))
WRAP_BOTH(Allreduce, Iallreduce, (In in, Out out, int n, Type type, MPI_Op op, MPI_Comm comm),
          (in, out, n, type, op, comm), bytes_of(n, type))
WRAP_BOTH(Scan, Iscan, (In in, Out out, int n, Type type, MPI_Op op, MPI_Comm comm), (in, out, n, type, op, comm),
          bytes_of(n, type))
WRAP_BOTH(Exscan, Iexscan, (In in, Out out, int n, Type type, MPI_Op op, MPI_Comm comm), (in, out, n, type, op, comm),
          bytes_of(n, type))
WRAP_BOTH(Reduce_scatter, Ireduce_scatter, (In in, Out out, Counts ns, Type type, MPI_Op op, MPI_Comm comm),
          (in, out, ns, type, op, comm), bytes_of(total(ns, size_of(comm)), type))
WRAP_BOTH(Reduce_scatter_block, Ireduce_scatter_block, (In in, Out out, int n, Type type, MPI_Op op, MPI_Comm comm),
          (in, out, n, type, op, comm), bytes_of(n, type) * size_of(comm))
WRAP_BOTH(Gather, Igather, (In in, int n, Type type, Out out, int m, Type out_type, int root, MPI_Comm comm),
          (in, n, type, out, m, out_type, root, comm),
          in == MPI_IN_PLACE ? bytes_of(m, out_type) : bytes_to(root, n, type))
WRAP_BOTH(Gatherv, Igatherv,
          (In in, int n, Type type, Out out, Counts ms, Counts at, Type out_type, int root, MPI_Comm comm),
          (in, n, type, out, ms, at, out_type, root, comm),
          in == MPI_IN_PLACE ? bytes_of(ms[root], out_type) : bytes_to(root, n, type))
WRAP_BOTH(Scatter, Iscatter, (In in, int n, Type type, Out out, int m, Type out_type, int root, MPI_Comm comm),
          (in, n, type, out, m, out_type, root, comm), is_root(root, comm) ? bytes_of(n, type) * peers_in(comm) : 0)
WRAP_BOTH(Scatterv, Iscatterv,
          (In in, Counts ns, Counts from, Type type, Out out, int m, Type out_type, int root, MPI_Comm comm),
          (in, ns, from, type, out, m, out_type, root, comm),
          is_root(root, comm) ? bytes_of(total(ns, peers_in(comm)), type) : 0)
WRAP_BOTH(Allgather, Iallgather, (In in, int n, Type type, Out out, int m, Type out_type, MPI_Comm comm),
          (in, n, type, out, m, out_type, comm), in == MPI_IN_PLACE ? bytes_of(m, out_type) : bytes_of(n, type))
WRAP_BOTH(Allgatherv, Iallgatherv,
          (In in, int n, Type type, Out out, Counts ms, Counts at, Type out_type, MPI_Comm comm),
          (in, n, type, out, ms, at, out_type, comm),
          in == MPI_IN_PLACE ? bytes_of(ms[rank_in(comm)], out_type) : bytes_of(n, type))
WRAP_BOTH(Alltoall, Ialltoall, (In in, int n, Type type, Out out, int m, Type out_type, MPI_Comm comm),
          (in, n, type, out, m, out_type, comm),
          (in == MPI_IN_PLACE ? bytes_of(m, out_type) : bytes_of(n, type)) * peers_in(comm))
WRAP_BOTH(Alltoallv, Ialltoallv,
          (In in, Counts ns, Counts from, Type type, Out out, Counts ms, Counts at, Type out_type, MPI_Comm comm),
          (in, ns, from, type, out, ms, at, out_type, comm),
          in == MPI_IN_PLACE ? bytes_of(total(ms, size_of(comm)), out_type) : bytes_of(total(ns, peers_in(comm)), type))

WRAP_SEND(Send, Isend)
WRAP_SEND(Ssend, Issend)
WRAP_SEND(Bsend, Ibsend)
WRAP_SEND(Rsend, Irsend)
WRAP(Recv, (Out out, int n, Type type, int from, int tag, MPI_Comm comm, MPI_Status* status),
     (out, n, type, from, tag, comm, status), 0)
WRAP(Irecv, (Out out, int n, Type type, int from, int tag, MPI_Comm comm, MPI_Request* request),
     (out, n, type, from, tag, comm, request), 0)
WRAP(Sendrecv, (In in, int n, Type type, int to, int tag, Out out, int m, Type out_type, int from, int from_tag,
                MPI_Comm comm, MPI_Status* status),
     (in, n, type, to, tag, out, m, out_type, from, from_tag, comm, status), bytes_to(to, n, type))
WRAP(Sendrecv_replace,
     (Out data, int n, Type type, int to, int tag, int from, int from_tag, MPI_Comm comm, MPI_Status* status),
     (data, n, type, to, tag, from, from_tag, comm, status), bytes_to(to, n, type))
WRAP(Probe, (int from, int tag, MPI_Comm comm, MPI_Status* status), (from, tag, comm, status), 0)

WRAP(Wait, (MPI_Request* one, MPI_Status* status), (one, status), 0)
WRAP(Waitall, (int n, MPI_Request* all, MPI_Status* statuses), (n, all, statuses), 0)
WRAP(Waitany, (int n, MPI_Request* all, int* which, MPI_Status* status), (n, all, which, status), 0)
WRAP(Waitsome, (int n, MPI_Request* all, int* done, int* which, MPI_Status* statuses), (n, all, done, which, statuses), 0)
WRAP(Test, (MPI_Request* one, int* done, MPI_Status* status), (one, done, status), 0)
WRAP(Testall, (int n, MPI_Request* all, int* done, MPI_Status* statuses), (n, all, done, statuses), 0)
WRAP(Testany, (int n, MPI_Request* all, int* which, int* done, MPI_Status* status), (n, all, which, done, status), 0)
WRAP(Testsome, (int n, MPI_Request* all, int* done, int* which, MPI_Status* statuses), (n, all, done, which, statuses), 0)
// clang-format on
// NOLINTEND(bugprone-macro-parentheses, readability-inconsistent-declaration-parameter-name)

#include "distributed/mpi/roll_call.h"

#include <algorithm>
#include <array>
#include <cstdlib>
#include <map>
#include <numeric>
#include <string>
#include <thread>
#include <vector>

#include <fmt/format.h>
#include <xxhash.h>

#include <apex_hooks/finding.h>

#include "common/clock.h"
#include "distributed/group.h"
#include "distributed/launcher.h"
#include "distributed/mpi/communicator.h"
#include "distributed/tree.h"

namespace apex_hooks {
namespace {

// A failed look-up is reported on one of these two, by version, and their default handler aborts.
class ErrorsReturned {
 public:
  ErrorsReturned() {
    for (auto& [communicator, handler] : saved_) {
      MPI_Comm_get_errhandler(communicator, &handler);
      MPI_Comm_set_errhandler(communicator, MPI_ERRORS_RETURN);
    }
  }
  ~ErrorsReturned() {
    for (auto& [communicator, handler] : saved_) {
      MPI_Comm_set_errhandler(communicator, handler);
      MPI_Errhandler_free(&handler);
    }
  }

 private:
  std::array<std::pair<MPI_Comm, MPI_Errhandler>, 2> saved_{{{MPI_COMM_WORLD, {}}, {MPI_COMM_SELF, {}}}};
};

std::vector<int> world_ranks_of(MPI_Comm job) {
  MPI_Group group = MPI_GROUP_NULL;
  MPI_Group world = MPI_GROUP_NULL;
  MPI_Comm_group(job, &group);
  MPI_Comm_group(MPI_COMM_WORLD, &world);
  int size = 0;
  MPI_Group_size(group, &size);
  std::vector<int> ranks(size);
  std::iota(ranks.begin(), ranks.end(), 0);
  std::vector<int> world_ranks = ranks;
  int likeness = MPI_UNEQUAL;
  MPI_Group_compare(group, world, &likeness);
  // Open MPI searches the whole world for each rank that it translates.
  if (likeness != MPI_IDENT) MPI_Group_translate_ranks(group, size, ranks.data(), world, world_ranks.data());
  MPI_Group_free(&group);
  MPI_Group_free(&world);
  return world_ranks;
}

// Names that only this roll call uses: not another job's, another part of this job's, or an earlier attach's.
class NoticeBoard {
 public:
  explicit NoticeBoard(const std::vector<int>& world_ranks) : ranks_(static_cast<double>(world_ranks.size())) {
    static std::map<std::uint64_t, int> calls_so_far;
    const char* job = std::getenv("PMIX_NAMESPACE");
    const std::string_view job_name = job != nullptr ? job : "";
    const std::uint64_t who = XXH3_64bits_withSeed(world_ranks.data(), world_ranks.size() * sizeof(int),
                                                   XXH3_64bits(job_name.data(), job_name.size()));
    prefix_ = fmt::format("apex-hooks.{:x}.{}", who, calls_so_far[who]++);
  }

  bool post(std::string_view notice, int rank) const {
    return MPI_Publish_name(name_of(notice, rank).c_str(), MPI_INFO_NULL, "yes") == MPI_SUCCESS;
  }

  bool has(std::string_view notice, int rank) const {
    std::array<char, MPI_MAX_PORT_NAME> value{};
    return MPI_Lookup_name(name_of(notice, rank).c_str(), MPI_INFO_NULL, value.data()) == MPI_SUCCESS;
  }

  bool await(std::string_view notice, int rank, double deadline) const {
    // Backing off keeps thousands of early ranks from swamping the one name server.
    // All of them wait for rank 0, so there the pause also grows with the job.
    constexpr double kLookUpsASecond = 20'000;
    const double least = std::max(0.001, rank == 0 ? ranks_ / kLookUpsASecond : 0);
    for (double pause = least; !has(notice, rank); pause = std::max(least, std::min(pause * 1.3, 0.5))) {
      if (now() > deadline) return false;
      std::this_thread::sleep_for(std::chrono::duration<double>(std::min(pause, deadline - now())));
    }
    return true;
  }

 private:
  std::string name_of(std::string_view notice, int rank) const {
    return fmt::format("{}.{}.{}", prefix_, notice, rank);
  }

  double ranks_;
  std::string prefix_;
};

// Only the lowest rank that is present speaks, so that the message is printed once.
void abort_if_any_absent(MPI_Comm job, const NoticeBoard& board, int rank, int size, double timeout_seconds) {
  RankSet absent;
  for (int other = 0; other < size; ++other) {
    if (!board.has("here", other)) {
      absent |= RankSet(other);
    } else if (other < rank) {
      return;
    }
  }
  if (!absent.empty()) abort_for_absence(job, absent, timeout_seconds);
}

[[noreturn]] void abort_job(MPI_Comm job, const Finding& finding) {
  print_from(rank_in(job), to_string(Findings{finding}));
  MPI_Abort(job, 1);
  std::_Exit(1);
}

}  // namespace

void abort_for_absence(MPI_Comm job, const RankSet& absent, double timeout_seconds) {
  const std::string who = absent.empty() ? "some rank" : absent.to_string();  // it has come since
  abort_job(job, {.what = fmt::format("{} did not attach within {} s", who, timeout_seconds),
                  .expected = fmt::format("all {} ranks to call attach() with --apex-hooks", size_of(job)),
                  .fix = "give every rank --apex-hooks; raise --apex-timeout if a rank is only slow; if only some "
                         "ranks train, pass layout_of(their communicator) or --apex-group self"});
}

void call_the_roll(MPI_Comm job, double timeout_seconds) {
  const std::vector<int> world_ranks = world_ranks_of(job);
  const int size = static_cast<int>(world_ranks.size());
  const int rank = rank_in(job);
  const ErrorsReturned errors_returned;
  const NoticeBoard board(world_ranks);
  if (size == 1 || !board.post("here", rank)) return;

  const auto await_subtree = [&](int top, double deadline) {
    if (board.await("ready", top, deadline)) return;
    abort_if_any_absent(job, board, rank, size, timeout_seconds);
    // A lower rank, which may have come later than this one, will speak.
    if (board.await("ready", top, now() + timeout_seconds + 1)) return;
    abort_job(job, {.what = fmt::format("rank {} stopped answering while attaching", top)});
  };
  const double deadline = now() + timeout_seconds;
  for (const int child : Tree(rank, size).children) await_subtree(child, deadline);
  board.post("ready", rank);
  await_subtree(0, deadline);
}

bool whole_world_comes(double timeout_seconds) {
  const std::vector<int> ranks = world_ranks_of(MPI_COMM_WORLD);
  const int rank = rank_in(MPI_COMM_WORLD);
  const ErrorsReturned errors_returned;
  const NoticeBoard board(ranks);
  if (ranks.size() == 1 || !board.post("here", rank)) return true;

  const double deadline = now() + timeout_seconds;
  for (const int child : Tree(rank, static_cast<int>(ranks.size())).children) {
    if (!board.await("ready", child, deadline)) return false;
  }
  board.post("ready", rank);
  return board.await("ready", 0, deadline + timeout_seconds);  // rank 0 decides, and may have come later
}

}  // namespace apex_hooks

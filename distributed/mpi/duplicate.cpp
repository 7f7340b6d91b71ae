#include "distributed/mpi/duplicate.h"

#include <algorithm>
#include <array>
#include <bit>
#include <optional>
#include <string_view>
#include <vector>

#include "common/clock.h"
#include "distributed/mpi/mailbox.h"
#include "distributed/mpi/roll_call.h"

namespace apex_hooks {
namespace {

// These go on the job's own communicator, where an absent rank may take one for its own. So none is sent until the job
// is sure to be aborted, and they have tags and a length that the job's are unlikely to have.
constexpr int kCall = 31'907;
constexpr int kAnswer = 31'908;
constexpr std::string_view kWords = "apex-hooks roll call?";
constexpr double kSecondsToAnswer = 2;

void tell(MPI_Comm job, int rank, int tag) {
  MPI_Request request = MPI_REQUEST_NULL;
  MPI_Isend(kWords.data(), kWords.size(), MPI_BYTE, rank, tag, job, &request);
  MPI_Request_free(&request);
}

std::optional<int> hear(MPI_Comm job, int tag) {
  int found = 0;
  int length = 0;
  MPI_Status status;
  MPI_Iprobe(MPI_ANY_SOURCE, tag, job, &found, &status);
  if (found != 0) MPI_Get_count(&status, MPI_BYTE, &length);
  if (length != kWords.size()) return std::nullopt;
  std::array<char, kWords.size()> words{};
  MPI_Recv(words.data(), length, MPI_BYTE, status.MPI_SOURCE, tag, job, MPI_STATUS_IGNORE);
  return status.MPI_SOURCE;
}

bool answer_a_call(MPI_Comm job) {
  const auto caller = hear(job, kCall);
  if (caller) tell(job, *caller, kAnswer);
  return caller.has_value();
}

RankSet who_is_silent(MPI_Comm job, Group& group) {
  std::vector<bool> answered(group.size());
  for (int rank = 0; rank < group.size(); ++rank) tell(job, rank, kCall);
  group.await(now() + kSecondsToAnswer, [&] {
    answer_a_call(job);
    while (const auto rank = hear(job, kAnswer)) answered[*rank] = true;
    return false;
  });
  RankSet silent;
  for (int rank = 0; rank < group.size(); ++rank) {
    if (!answered[rank]) silent |= RankSet(rank);
  }
  return silent;
}

}  // namespace

MPI_Comm duplicate(MPI_Comm job, Group& group, double timeout_seconds) {
  MPI_Comm own = MPI_COMM_NULL;
  MPI_Request request = MPI_REQUEST_NULL;
  check_mpi(MPI_Comm_idup(job, &own, &request));

  // Low ranks give up first, and a rank that was called leaves the rest to its caller, so that one rank speaks.
  double deadline = now() + timeout_seconds + std::bit_width(static_cast<unsigned>(group.rank()));
  while (!group.await(now() + 0.1, [&] { return is_done(request); })) {
    if (answer_a_call(job)) deadline = std::max(deadline, now() + (5 * kSecondsToAnswer));
    if (now() > deadline) abort_for_absence(job, who_is_silent(job, group), timeout_seconds);
  }
  return own;
}

}  // namespace apex_hooks

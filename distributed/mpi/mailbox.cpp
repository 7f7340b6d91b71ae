#include "distributed/mpi/mailbox.h"

#include <algorithm>
#include <array>
#include <set>
#include <stdexcept>
#include <utility>

namespace apex_hooks {

bool is_done(MPI_Request& request) {
  int done = 0;
  check_mpi(MPI_Test(&request, &done, MPI_STATUS_IGNORE));
  return done != 0;
}

void check_mpi(int code) {
  if (code == MPI_SUCCESS) return;
  std::array<char, MPI_MAX_ERROR_STRING> text{};
  int length = 0;
  MPI_Error_string(code, text.data(), &length);
  throw std::runtime_error(text.data());
}

void Mailbox::send(int tag, int destination, std::string bytes) {
  if (!std::in_range<int>(bytes.size())) throw std::length_error("a message between ranks is over 2 GiB");
  Transfer& transfer = outgoing_.emplace_back(Transfer{tag, {destination, std::move(bytes)}});
  const std::string& buffer = transfer.message.bytes;
  // Synchronous mode: completion then means "taken", so that nothing piles up unseen inside a slow receiver's MPI.
  check_mpi(MPI_Issend(buffer.data(), static_cast<int>(buffer.size()), MPI_BYTE, destination, tag, communicator_,
                       &transfer.request));
}

void Mailbox::start_receiving(int tag) {
  // Open MPI polls the network only after a probe has missed, so one miss does not mean that nothing has come.
  for (int misses = 0; misses < 2;) {
    int found = 0;
    MPI_Status status;
    check_mpi(MPI_Iprobe(MPI_ANY_SOURCE, tag, communicator_, &found, &status));
    misses = found != 0 ? 0 : misses + 1;
    if (found == 0) continue;
    int size = 0;
    check_mpi(MPI_Get_count(&status, MPI_BYTE, &size));
    Transfer& transfer = incoming_.emplace_back(Transfer{status.MPI_TAG, {status.MPI_SOURCE, std::string(size, 0)}});
    // Not MPI_Recv: the rest of a long message comes only when its sender is next inside MPI.
    check_mpi(MPI_Irecv(transfer.message.bytes.data(), size, MPI_BYTE, status.MPI_SOURCE, status.MPI_TAG, communicator_,
                        &transfer.request));
  }
}

std::optional<Message> Mailbox::receive(int tag) {
  const auto first_arrived = [&] {
    std::set<int> behind;  // sources with an earlier message still on its way
    return std::ranges::find_if(incoming_, [&](Transfer& transfer) {
      if (transfer.tag != tag || behind.contains(transfer.message.source)) return false;
      if (is_done(transfer.request)) return true;
      behind.insert(transfer.message.source);
      return false;
    });
  };
  auto arrived = first_arrived();
  if (arrived == incoming_.end()) {
    start_receiving(tag);
    arrived = first_arrived();
  }
  if (arrived == incoming_.end()) return std::nullopt;
  Message message = std::move(arrived->message);
  incoming_.erase(arrived);
  return message;
}

int Mailbox::in_flight(int tag) {
  outgoing_.remove_if([&](Transfer& transfer) { return transfer.tag == tag && is_done(transfer.request); });
  return static_cast<int>(std::ranges::count(outgoing_, tag, &Transfer::tag));
}

// A rank enters the barrier once all that it sent has been taken, and takes what comes until the barrier ends.
bool Mailbox::try_close() {
  start_receiving(MPI_ANY_TAG);
  for (auto* transfers : {&incoming_, &outgoing_}) {
    transfers->remove_if([](Transfer& transfer) { return is_done(transfer.request); });
  }
  if (!outgoing_.empty()) return false;
  if (!barrier_) check_mpi(MPI_Ibarrier(communicator_, &barrier_.emplace()));
  if (!is_done(*barrier_) || !incoming_.empty()) return false;
  MPI_Comm_free(&communicator_);
  return true;
}

}  // namespace apex_hooks

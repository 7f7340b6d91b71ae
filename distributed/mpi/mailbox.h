// Messages on a communicator of our own. No call waits.
#pragma once

#include <list>
#include <optional>
#include <string>

#include <mpi.h>

#include "distributed/group.h"

namespace apex_hooks {

/// Throws if `code` is an MPI error.
void check_mpi(int code);

bool is_done(MPI_Request& request);

class Mailbox {
 public:
  /// Takes over `communicator`.
  explicit Mailbox(MPI_Comm communicator) : communicator_(communicator) {}

  MPI_Comm communicator() const { return communicator_; }

  void send(int tag, int destination, std::string bytes);
  std::optional<Message> receive(int tag);
  int in_flight(int tag);

  /// Collective, over many calls. True once no rank has a message on its way, and the communicator is freed.
  bool try_close();

 private:
  struct Transfer {
    int tag = 0;
    Message message;
    MPI_Request request = MPI_REQUEST_NULL;
  };

  void start_receiving(int tag);

  MPI_Comm communicator_;
  std::list<Transfer> outgoing_;  // lists, because MPI holds on to the buffers' addresses
  std::list<Transfer> incoming_;
  std::optional<MPI_Request> barrier_;
};

}  // namespace apex_hooks

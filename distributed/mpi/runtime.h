// MPI's life in this process: who starts it, and what must happen before it ends.
#pragma once

#include <functional>
#include <memory>

namespace apex_hooks {

bool mpi_is_usable();

/// Starts MPI. It waits for every rank of the launcher, so after `timeout_seconds` this process ends with a message.
void start_mpi_within(double timeout_seconds);

/// Runs `callback` at the top of MPI_Finalize, if it is still alive then.
void before_mpi_finalize(const std::weak_ptr<std::function<void()>>& callback);

/// Keeps calling `try_close` at safe moments until it returns true, which it must before MPI_Finalize goes on.
/// Makes no MPI call itself, so any thread may use it at any time.
void close_later(std::function<bool()> try_close);

/// A safe moment: gives each of those one try.
bool try_closing_all();

}  // namespace apex_hooks

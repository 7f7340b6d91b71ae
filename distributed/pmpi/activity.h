// What the job's own MPI calls have done. The PMPI library writes it, and the hooks read it if that is loaded.
#pragma once

#include <atomic>
#include <cstdint>
#include <thread>

#include <dlfcn.h>

namespace apex_hooks {

struct MpiActivity {
  std::atomic<std::thread::id> trainer;  // until it is set, calls pass straight through
  std::atomic<std::thread::id> muted;    // a thread that is making the hooks' own calls

  std::atomic<std::int64_t> calls = 0;
  std::atomic<std::int64_t> bytes = 0;
  std::atomic<std::int64_t> nanoseconds = 0;
  std::atomic<std::int64_t> trainer_nanoseconds = 0;
  std::atomic<const char*> current_call = nullptr;
};

/// Keeps the hooks' own MPI calls out of the job's figures.
class Muted {
 public:
  explicit Muted(MpiActivity* mpi) : mpi_(mpi) {
    if (mpi_ != nullptr) mpi_->muted = std::this_thread::get_id();
  }
  ~Muted() {
    if (mpi_ != nullptr) mpi_->muted = std::thread::id();
  }

 private:
  MpiActivity* mpi_;
};

inline MpiActivity* find_mpi_activity() {
  return static_cast<MpiActivity*>(dlsym(RTLD_DEFAULT, "apex_hooks_mpi_activity"));
}

}  // namespace apex_hooks

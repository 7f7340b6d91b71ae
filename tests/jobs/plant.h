// The command line of a job with a planted fault: JOB FAULT RANK [--apex-* flags]. RANK may be "all" or "none".
#pragma once

#include <cstdlib>
#include <string>

namespace apex_hooks::testing {

class Plant {
 public:
  Plant(char** argv) : fault_(argv[1]), where_(argv[2]) {
    if (const char* launched_as = std::getenv("OMPI_COMM_WORLD_RANK")) rank_ = std::stoi(launched_as);
  }

  int rank() const { return rank_; }

  /// Whether the run is about that fault, which a healthy control is too.
  bool about(const char* fault) const { return fault_ == fault; }

  /// Whether this rank has that fault.
  bool operator()(const char* fault) const {
    return about(fault) && (where_ == "all" || where_ == std::to_string(rank_));
  }

 private:
  std::string fault_;
  std::string where_;
  int rank_ = 0;
};

}  // namespace apex_hooks::testing

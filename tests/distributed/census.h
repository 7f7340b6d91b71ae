// Start-up's work on a model, for tests that describe one by hand.
#pragma once

#include "distributed/startup/declared.h"
#include "distributed/startup/parameter_count.h"
#include "distributed/startup/replicas.h"

namespace apex_hooks::testing {

struct Census {
  Census(Assembly& assembly, const Layout& layout, std::vector<Holding> holdings,
         std::vector<RoutedExperts> experts = {}) {
    const Grid grid(layout, assembly.rank(), assembly.size());
    const Declarations declarations(layout, std::move(experts));
    const Placement placement = place(std::move(holdings), declarations, grid);
    job = count_job_parameters(assembly, placement, grid);
    globs = to_string(find_unmatched_globs(assembly, placement, declarations));
    replicas = to_string(find_replica_mismatches(assembly, placement, grid));
    shards = to_string(find_identical_shards(assembly, placement, grid));
  }
  std::string findings() const { return globs + replicas + shards + to_string(job.findings); }

  JobParameters job;
  std::string globs;
  std::string replicas;
  std::string shards;
};

}  // namespace apex_hooks::testing

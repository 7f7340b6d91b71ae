// What `apex-hooks check` runs. It is a program of its own so that the command itself need not load MPI.
#include <cstdlib>
#include <iostream>

#include <boost/program_options.hpp>
#include <fmt/format.h>

#include <apex_hooks/program_options.h>

#include "common/clock.h"
#include "common/names.h"
#include "distributed/launcher.h"
#include "distributed/startup/links.h"
#include "plugin/checks/job_checks.h"

namespace apex_hooks {
namespace {

namespace po = boost::program_options;

constexpr const char* kUsage =
    "Usage: mpirun -np N apex-hooks check [OPTIONS]\n\n"
    "Runs the checks that need no model, and measures the links between hosts. Start it as you start the job.\n";

constexpr const char* kExamples =
    "\nExamples:\n"
    "  mpirun --hostfile hosts apex-hooks check\n"
    "  srun --mpi=pmix apex-hooks check --threads 8 --strict\n";

void check(const Options& options, int threads, bool strict) {
  const std::unique_ptr<Group> group = world_group(options.timeout);
  Inspector inspector(*group, options, {.log = !options.log.empty(), .log_path = options.log, .console = false});
  inspector.or_abort([&] {
    Assembly& assembly = inspector.assembly();
    Seat seat = find_seat();
    seat.threads = threads;
    const Hardware hardware(assembly, seat);
    const Settings versions = versions_with(*group);
    const auto hosts = static_cast<int>(assembly.hosts().size());
    inspector.publish(RunRecord{.started = unix_time(),
                                .ranks = assembly.size(),
                                .hosts = hosts,
                                .peak = {.source = "unknown"},
                                .versions = versions});

    require_sound_options(inspector, {"links"});
    run_checks(job_checks(), JobFacts{inspector, hardware, versions});
    std::vector<Link> links;
    inspector.check("links", [&] {
      links = measure_links(assembly);
      Findings findings = find_slow_hosts(links);
      for (Finding& finding : findings) finding.status = strict ? Status::fail : finding.status;
      return Outcome{findings, describe(links)};
    });
    inspector.conclude();
    inspector.flush(options.timeout);
    if (assembly.rank() != 0 || options.quiet) return;
    fmt::print("no check failed on {} and {}\n", plural(assembly.size(), "rank"), plural(hosts, "host"));
    if (inspector.wants("links")) fmt::print("links: {}\n", describe(links));
  });
}

int exit_status(int argc, char** argv) {
  const bool speaks = find_launcher().value_or(Launcher{}).rank == 0;
  int threads = 1;
  bool strict = false;
  po::options_description flags("Options", 120);
  flags.add_options()("help,h", "show this")("threads", po::value(&threads)->value_name("N"),
                                             "threads that each rank of the job will run (default: 1)")(
      "strict", po::bool_switch(&strict), "fail, and not only warn, for a slow host");
  const po::options_description all = options_description();
  for (const char* name : {"apex-log", "apex-checks", "apex-skip", "apex-timeout", "apex-quiet"}) {
    flags.add(*std::ranges::find(all.options(), name, &po::option_description::long_name));
  }

  Options options;
  try {
    po::variables_map values;
    po::store(po::command_line_parser(argc, argv).options(flags).positional({}).run(), values);
    po::notify(values);
    if (values.contains("help")) {
      if (speaks) std::cout << kUsage << '\n' << flags << kExamples;
      return 0;
    }
    options = options_from(values);
  } catch (const std::exception& error) {
    if (speaks) fmt::print(stderr, "apex-hooks check: {}\nTry 'apex-hooks check --help'.\n", error.what());
    return speaks ? 2 : 0;  // a failing rank would have the launcher kill rank 0 before it has spoken
  }

  try {
    check(options, threads, strict);
    return 0;
  } catch (const CheckError& error) {
    if (!error.printed()) fmt::print(stderr, "apex-hooks check: {}\n", error.what());
    return 1;
  }
}

}  // namespace
}  // namespace apex_hooks

// NOLINTNEXTLINE(bugprone-exception-escape): an error of MPI's own ends the process, as it would in the job
int main(int argc, char** argv) { return apex_hooks::exit_status(argc, argv); }

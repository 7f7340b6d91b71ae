// One job on simulated ranks: start-up, sound steps, then planted faults. Rank 0 prints a row of figures.
// The job is data N/32 x pipeline 4 x tensor 8, with eight ranks and eight GPUs on each host.
#include <numeric>
#include <utility>
#include <vector>

#include <fmt/format.h>

#include "benchmarks/scale/simulated_group.h"
#include "common/clock.h"
#include "distributed/startup/agreement.h"
#include "distributed/startup/declared.h"
#include "distributed/startup/hardware.h"
#include "distributed/startup/parameter_count.h"
#include "distributed/steps/relay.h"
#include "plugin/events/detectors.h"
#include "plugin/steps/rotation.h"

namespace apex_hooks {
namespace {

constexpr int kStages = 4, kSlices = 8, kRanksOnAHost = 8, kBlocksOnAStage = 2;
constexpr std::int64_t kWidth = 256, kTokens = 4096, kFlops = 1'000'000'000'000;
constexpr int kSoundSteps = 3;
constexpr double kNoHurry = 1e6;  // deadlines are on the real clock

void require(bool holds, const std::string& claim) {
  if (holds) return;
  fmt::print(stderr, "does not hold: {}\n", claim);
  std::_Exit(1);
}

std::string host_of(int rank) { return fmt::format("gpu-node-{:05}", rank / kRanksOnAHost); }

int bad_rank(const Group& group) { return group.size() - 3; }

Seat seat_of(int rank) {
  std::vector<int> cores(12);
  std::iota(cores.begin(), cores.end(), rank % kRanksOnAHost * 12);
  return {fmt::format("{:036}", rank / kRanksOnAHost), cores, cores, 12, {fmt::format("GPU-{:036}", rank)}};
}

std::vector<Holding> holdings_on(const Grid& grid) {
  std::vector<Holding> holdings;
  const auto add = [&](std::string name, std::int64_t elements, int values) {
    holdings.push_back({std::move(name), {}, {elements}, "float32", elements, 4 * elements, true, values});
  };
  for (int i = 0; i < kBlocksOnAStage; ++i) {
    const int block = (grid.place(kPipeline) * kBlocksOnAStage) + i;
    add(fmt::format("blocks.{}.ffn.weight", block), kWidth * kWidth / kSlices, grid.place(kTensor));
    add(fmt::format("blocks.{}.norm.weight", block), kWidth, 0);
  }
  return holdings;
}

// The meetings of Session::start() that carry more than "nothing found", in its order.
Rotation start_up(Assembly& assembly, const Layout& layout, const Grid& grid) {
  const Hardware hardware(assembly, seat_of(assembly.rank()));
  require(hardware.devices() == assembly.size(), "every GPU is counted once");
  const Declarations declarations(layout, {});
  const Placement placement = place(holdings_on(grid), declarations, grid);

  std::string findings = to_string(hardware.shared_gpus());
  findings += to_string(find_disagreements(assembly, "version of", {{"libtorch", "2.14.1"}, {"mpi", "SMPI"}}, ""));
  findings += to_string(assembly.share("cores", hardware.crowded_cores()));
  findings += to_string(find_layout_faults(assembly, layout));
  const JobParameters job = count_job_parameters(assembly, placement, grid);
  require(job.counts.total == ((kWidth * kWidth) + kWidth) * kStages * kBlocksOnAStage, "the parameter count is right");
  findings += to_string(find_unmatched_globs(assembly, placement, declarations));
  findings += to_string(find_replica_mismatches(assembly, placement, grid));
  findings += to_string(find_identical_shards(assembly, placement, grid));
  require(findings.empty(), "a sound job has no findings: " + findings);

  std::vector<std::size_t> bytes;
  for (const Placed& placed : placement.placed) bytes.push_back(placed.holding.bytes);
  return {assembly, placement, grid, bytes, /*on_accelerator=*/false};
}

void plant_a_wrong_weight(Assembly& assembly, const Layout& layout, const Grid& grid) {
  const int bad = bad_rank(assembly.group());
  std::vector<Holding> holdings = holdings_on(grid);
  if (assembly.rank() == bad) holdings.front().fingerprint = 99;
  const Declarations declarations(layout, {});
  const Findings findings = find_replica_mismatches(assembly, place(holdings, declarations, grid), grid);
  require(findings.size() == 1 && findings.front().where == fmt::format("rank {} on {}", bad, host_of(bad)),
          "the rank with a wrong weight is named: " + to_string(findings));
}

Sample sample_of(int step, int rank, const Grid& grid, const Rotation& rotation, bool faulty) {
  const double busy = faulty ? 1 : 0.5;
  Sample sample{.first_step = step,
                .last_step = step,
                .tokens = Amount::of(kTokens, grid),
                .loss = LossMean::of(2, kTokens, {}),
                .flops = {.forward = kFlops},
                .phases = {{"forward", 0.2}, {"backward", 0.4}, {"optimizer", 0.1}},
                .ranks_seeing_waits = 1,
                .busy = {{grid.place(kPipeline), {busy, rank, busy}}}};
  if (const auto slice = rotation.slice_for(step)) {
    sample.imprints = {{step, slice->shard, faulty ? 1U : 0U, "blocks.0.ffn.weight", rank}};
  }
  return sample;
}

// Returns the traffic of the sound steps. In the one after them, the bad rank is slow and its weights have drifted.
Traffic take_steps(SimulatedGroup& group, const Grid& grid, const Rotation& rotation) {
  const int bad = bad_rank(group);
  int delivered = 0;
  Relay relay(group, [&](const Sample& job) {
    require(job.last_step == ++delivered && job.ranks == group.size(), "each step arrives whole, in order");
    require(job.tokens.value() == kTokens * group.size() / kStages / kSlices, "tokens are counted once");
    require(job.flops.forward == kFlops * group.size() && job.loss.value() == 2, "FLOPs and loss are right");
    const auto drift = find_divergence(job);
    require(!job.imprints.empty() && drift.has_value() == (delivered > kSoundSteps), "only real drift is reported");
    require(!drift || (drift->rank == bad && busiest_rank(job) == bad), "the drifting, slow rank is named");
  });

  Traffic sound;
  for (int step = 1; step <= kSoundSteps + 1; ++step) {
    sound = group.traffic;
    relay.add(sample_of(step, group.rank(), grid, rotation, step > kSoundSteps && group.rank() == bad));
    // Ranks keep in step, as a job's do, so that no message carries two samples.
    group.await(now() + kNoHurry, [&] {
      relay.exchange();
      return !relay.has_news();
    });
    group.await(now() + kNoHurry, [&] { return group.in_flight(Channel::steps) == 0; });
    MPI_Barrier(MPI_COMM_WORLD);
  }
  const Farewell farewell = relay.finish({}, kNoHurry);
  group.await(now() + kNoHurry, [&] { return group.in_flight(Channel::steps) == 0; });
  require(group.rank() != 0 || (delivered == kSoundSteps + 1 && farewell.totals.ranks == group.size()),
          "every step and every farewell arrives");
  return sound;
}

void print_row(const std::vector<Desk>& desks) {
  const auto most = [&](Traffic Desk::* phase, std::int64_t Traffic::* figure) {
    return std::ranges::max(desks, {}, [&](const Desk& desk) { return desk.*phase.*figure; }).*phase.*figure;
  };
  const Desk& leaf = desks.back();
  fmt::print("{} {} {} {} {} {} {} {} {} {}\n", desks.size(), leaf.startup.sent, leaf.startup.sums, leaf.startup.bytes,
             most(&Desk::startup, &Traffic::bytes), leaf.steps.bytes / kSoundSteps,
             desks.front().steps.bytes / kSoundSteps, most(&Desk::steps, &Traffic::bytes) / kSoundSteps,
             most(&Desk::steps, &Traffic::longest), most(&Desk::steps, &Traffic::sent) / kSoundSteps);
}

void run_rank(int rank, int size) {
  static std::vector<Desk> desks;
  desks.resize(size);
  SimulatedGroup group(rank, desks);
  Layout layout({{"data", size / kStages / kSlices}, {"pipeline", kStages}, {"tensor", kSlices}});
  layout.split("blocks.*.ffn.weight", "tensor");
  const Grid grid(layout, rank, size);

  Assembly assembly(group, kNoHurry, host_of(rank));
  const Rotation rotation = start_up(assembly, layout, grid);
  desks[rank].startup = group.traffic;
  plant_a_wrong_weight(assembly, layout, grid);
  MPI_Barrier(MPI_COMM_WORLD);

  group.traffic = {};
  desks[rank].steps = take_steps(group, grid, rotation);
  MPI_Barrier(MPI_COMM_WORLD);
  if (rank == 0) print_row(desks);
}

}  // namespace
}  // namespace apex_hooks

int main(int argc, char** argv) {
  MPI_Init(&argc, &argv);
  int rank = 0;
  int size = 0;
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &size);
  apex_hooks::run_rank(rank, size);
  MPI_Finalize();
}

#include "distributed/startup/hardware.h"

#include <algorithm>
#include <filesystem>
#include <fstream>
#include <set>

#include <fmt/format.h>
#include <sched.h>

#include "common/names.h"
#include "distributed/launcher.h"
#include "distributed/startup/combine.h"

namespace apex_hooks {

template <class Archive>
void serialize(Archive& archive, Seat& seat, unsigned /*version*/) {
  archive & seat.cpus & seat.cores & seat.threads;
}

namespace {

template <class T>
T first_word_of(const std::string& path, const T& otherwise) {
  T word{};
  std::ifstream file(path);
  file.imbue(std::locale::classic());  // "0,64" is a list, not a number with a separator
  return file >> word ? word : otherwise;
}

// Of every thread, since OMP_PROC_BIND pins each to a CPU of its own.
cpu_set_t allowed_cpus() {
  cpu_set_t all{};
  sched_getaffinity(0, sizeof all, &all);
  std::error_code no_proc;
  for (const auto& task : std::filesystem::directory_iterator("/proc/self/task", no_proc)) {
    cpu_set_t own{};
    sched_getaffinity(std::stoi(task.path().filename()), sizeof own, &own);
    CPU_OR(&all, &all, &own);
  }
  return all;
}

// This rank and those that compete with it.
struct Neighbourhood {
  std::set<int> cpus;
  std::set<int> cores;
  int ranks = 0;
  int threads = 0;
};

Neighbourhood neighbourhood_of(const Seat& own, const Answers& seats_on_machine) {
  Neighbourhood all;
  for (const auto& [encoded, ranks] : seats_on_machine) {
    const auto seat = decode<Seat>(encoded);
    if (std::ranges::find_first_of(seat.cores, own.cores) == seat.cores.end()) continue;
    all.cpus.insert(seat.cpus.begin(), seat.cpus.end());
    all.cores.insert(seat.cores.begin(), seat.cores.end());
    all.ranks += ranks.size();
    all.threads += ranks.size() * seat.threads;
  }
  return all;
}

double share_of_cores(const Seat& seat, const Neighbourhood& near) {
  const double cores_a_thread = std::min(1.0, static_cast<double>(near.cores.size()) / std::max(near.threads, 1));
  return seat.gpus.empty() ? std::min(seat.threads * cores_a_thread, static_cast<double>(seat.cores.size())) : 0;
}

}  // namespace

double devices_under(const std::vector<Seat>& seats) {
  Ballot machines;
  std::set<std::string> gpus;
  for (int rank = 0; const Seat& seat : seats) {
    machines[seat.machine][encode(seat)] |= RankSet(rank++);
    gpus.insert(seat.gpus.begin(), seat.gpus.end());
  }
  auto devices = static_cast<double>(gpus.size());
  for (const Seat& seat : seats) devices += share_of_cores(seat, neighbourhood_of(seat, machines[seat.machine]));
  return devices;
}

Seat find_seat() {
  Seat seat{.machine = first_word_of("/proc/sys/kernel/random/boot_id", host_name())};
  const cpu_set_t allowed = allowed_cpus();
  std::set<int> cores;
  for (int cpu = 0; cpu < CPU_SETSIZE; ++cpu) {
    if (!CPU_ISSET(cpu, &allowed)) continue;
    seat.cpus.push_back(cpu);
    cores.insert(first_word_of(fmt::format("/sys/devices/system/cpu/cpu{}/topology/thread_siblings_list", cpu), cpu));
  }
  seat.cores.assign(cores.begin(), cores.end());
  return seat;
}

Hardware::Hardware(Assembly& assembly, const Seat& seat) {
  const std::string machine = "seats on " + seat.machine;
  Votes votes = {{machine, encode(seat)}};
  for (const std::string& gpu : seat.gpus) votes.emplace_back("users of " + gpu, "");
  Ballot ballot = assembly.vote_among_peers("hardware", votes);
  const auto users_of = [&](const std::string& gpu) -> const RankSet& { return ballot.at("users of " + gpu).at(""); };

  constexpr std::size_t kGpusShown = 8;
  Answers shared;
  for (const std::string& gpu : seat.gpus) {
    if (users_of(gpu).size() > 1) shared[gpu] = users_of(gpu);
  }
  for (const auto& [gpu, ranks] : first_of_all(assembly, "shared GPUs", std::move(shared), kGpusShown)) {
    shared_gpus_.push_back({.what = fmt::format("{} use the same GPU, {}", ranks.to_string(), gpu),
                            .fix = "choose each rank's device by its local rank; if they are meant to share, pass "
                                   "--apex-skip gpus",
                            .where = assembly.locate(ranks)});
  }

  const Neighbourhood near = neighbourhood_of(seat, ballot[machine]);
  if (std::cmp_greater(near.threads, near.cpus.size())) {
    crowded_cores_ = {{.status = Status::warn,
                       .what = fmt::format("{} of {} on {}", plural(near.threads, "thread"), plural(near.ranks, "rank"),
                                           plural(std::ssize(near.cpus), "core")),
                       .fix = "start fewer ranks on a host, lower OMP_NUM_THREADS, or widen mpirun's --bind-to"}};
  }

  share_ = share_of_cores(seat, near);
  for (const std::string& gpu : seat.gpus) share_ += 1.0 / users_of(gpu).size();
  devices_ = combine(assembly, "devices", share_, [](double& into, double more) { into += more; });
}

}  // namespace apex_hooks

// apex-hooks report: explains the runs in one or more logs.
#include "plugin/records/report/report.h"

#include <filesystem>
#include <fstream>
#include <vector>

#include <fmt/format.h>

#include "launch/command/command.h"
#include "plugin/records/text.h"

namespace apex_hooks::command {
namespace {

constexpr Usage kUsage = {.synopsis =
                              "report LOG... [OPTIONS]\n\n"
                              "Says what a run's MFU was and where its time went. Several runs are compared.",
                          .examples =
                              "  apex-hooks report run.jsonl --html run.html\n"
                              "  apex-hooks report before.jsonl after.jsonl\n"
                              "  apex-hooks report run.jsonl --min-mfu 0.4",
                          .operand = "log"};

report::Logs read_logs(const std::vector<std::string>& paths) {
  report::Logs logs;
  for (const std::string& path : paths) {
    std::ifstream log(path, std::ios::binary);
    if (!log) throw fmt::system_error(errno, "cannot read {}", printable(path));
    logs.read(path, log);
  }
  return logs;
}

void refuse_to_overwrite_a_log(const std::string& page, const std::vector<std::string>& logs) {
  std::error_code absent;
  const auto is_page = [&](const std::string& log) { return std::filesystem::equivalent(page, log, absent); };
  if (page.ends_with(".jsonl") || std::ranges::any_of(logs, is_page)) {
    throw UsageError(fmt::format("--html names the page to write, and {} is a log", printable(page)));
  }
}

void write_page(const std::string& path, const std::string& page) {
  std::ofstream file(path, std::ios::binary);
  file << page;
  file.close();
  if (!file) throw fmt::system_error(errno, "cannot write {}", printable(path));
}

bool reaches(const report::Run& run, double least) {
  const auto mfu = run.summary.mfu;
  if (mfu >= least) return true;
  fmt::print(stderr, "apex-hooks report: {}: MFU is {}, and --min-mfu asks for {}{}\n", run.name,
             mfu ? fmt::format("{:.6g}", *mfu) : "unknown", least, least > 1 ? " (a fraction: 0.4 is 40%)" : "");
  return false;
}

}  // namespace

int report(Arguments arguments) {
  std::string page;
  double least = 0;
  po::options_description options;
  options.add_options()("html", po::value(&page)->value_name("FILE"), "also write one self-contained page")(
      "min-mfu", po::value(&least)->value_name("X"),
      "exit with 1 unless the last run of each log has an MFU of at least X, a fraction");
  const auto given = parse(arguments, kUsage, options);
  if (!given) return 0;

  if (!(least >= 0)) throw UsageError("--min-mfu takes a fraction, such as 0.4");
  const auto& paths = given->at("log").as<std::vector<std::string>>();
  if (paths.empty()) throw UsageError("no log was given");
  refuse_to_overwrite_a_log(page, paths);

  const report::Logs logs = read_logs(paths);
  for (const std::string& warning : logs.warnings) fmt::print(stderr, "apex-hooks report: {}\n", warning);
  if (given->contains("html")) write_page(page, report::html_report(logs));
  fmt::print("{}", report::terminal_report(logs));

  const auto falls_short = [&](const report::Run& run) { return run.last_in_log && !reaches(run, least); };
  return given->contains("min-mfu") && std::ranges::count_if(logs.runs, falls_short) > 0 ? 1 : 0;
}

}  // namespace apex_hooks::command

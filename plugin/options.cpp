#include <algorithm>
#include <charconv>
#include <string_view>

#include <boost/algorithm/string.hpp>
#include <boost/program_options.hpp>
#include <fmt/format.h>

#include <apex_hooks/program_options.h>

#include "common/names.h"
#include "plugin/checks/uncaught.h"

namespace apex_hooks {
namespace {

namespace po = boost::program_options;

// Thrown by a flag's reader, saying what it takes.
struct Expected {
  std::string what;
};

template <class Number>
Number number_between(const std::string& text, Number least, Number most) {
  Number number{};
  const char* const end = text.data() + text.size();
  if (std::from_chars(text.data(), end, number) == std::from_chars_result{end, {}} && number >= least && number <= most)
    return number;
  throw Expected{
      fmt::format("{} from {} to {}", std::is_integral_v<Number> ? "a whole number" : "a number", least, most)};
}

template <class Value>
Value one_of(const std::string& text, std::initializer_list<std::pair<std::string_view, Value>> choices) {
  std::string names;
  for (const auto& [name, value] : choices) {
    if (boost::iequals(text, name, std::locale::classic())) return value;
    names += fmt::format("{}{}", names.empty() ? "one of " : ", ", name);
  }
  throw Expected{names};
}

bool yes_or_no(const std::string& text) {
  return one_of<bool>(text,
                      {{"1", true}, {"0", false}, {"true", true}, {"false", false}, {"on", true}, {"off", false}});
}

std::string path(const std::string& text) {
  if (text.empty() || text.starts_with("--")) throw Expected{"a path"};
  return text;
}

constexpr double kLongestWait = 1e7;
constexpr std::int64_t kMostSteps = 1'000'000'000'000;

struct Flag {
  const char* name;
  const char* value_name;  // null for a switch
  const char* help;
  void (*read)(Options&, const std::string&);
};

using Text = const std::string&;
using enum Options::Checks;
using enum Options::Ranks;

constexpr Flag kFlags[] = {
    {"apex-hooks", nullptr, "check the job, and log its FLOPs and MFU",
     [](Options& o, Text t) { o.enabled = yes_or_no(t); }},
    {"apex-log", "FILE", "append the log here (default: a new timestamped file)",
     [](Options& o, Text t) { o.log = path(t); }},
    {"apex-every", "N", "one record for every N steps (default: 1)",
     [](Options& o, Text t) { o.every = number_between<std::int64_t>(t, 1, 1'000'000); }},
    {"apex-checks", "fail|warn|off", "what a failed start-up check does (default: fail)",
     [](Options& o, Text t) { o.checks = one_of<Options::Checks>(t, {{"fail", fail}, {"warn", warn}, {"off", off}}); }},
    {"apex-skip", "NAME,...", "checks, and kinds of event, to leave out",
     [](Options& o, Text t) { boost::split(o.skip, t, boost::is_any_of(", "), boost::token_compress_on); }},
    {"apex-timeout", "SECONDS", "how long to wait for a silent rank, at the start and at the end (default: 300)",
     [](Options& o, Text t) { o.timeout = number_between(t, 0.1, kLongestWait); }},
    {"apex-hang-timeout", "SECONDS", "say where each rank is after this long with no step; 0: never (default: 600)",
     [](Options& o, Text t) { o.hang_timeout = number_between(t, 0.0, kLongestWait); }},
    {"apex-first-step", "N", "the number of the first step, for a resumed job (default: 1)",
     [](Options& o, Text t) { o.first_step = number_between<std::int64_t>(t, 1, kMostSteps); }},
    {"apex-group", "world|self", "self: the ranks train unrelated models, and each has its own log (default: world)",
     [](Options& o, Text t) { o.group = one_of<Options::Ranks>(t, {{"world", world}, {"self", self}}); }},
    {"apex-peak-tflops", "X", "each rank's peak, in place of the table's or the measured one",
     [](Options& o, Text t) { o.peak_tflops = number_between(t, 1e-9, 1e9); }},
    {"apex-model-config", "FILE", "hold the live model against this APEX-1 YAML or Hugging Face config.json",
     [](Options& o, Text t) { o.model_config = path(t); }},
    {"apex-tensorboard", "DIR", "also write TensorBoard event files",
     [](Options& o, Text t) { o.tensorboard = path(t); }},
    {"apex-prometheus", "FILE", "also keep a Prometheus text file", [](Options& o, Text t) { o.prometheus = path(t); }},
    {"apex-quiet", nullptr, "print only warnings and failures", [](Options& o, Text t) { o.quiet = yes_or_no(t); }},
};

[[noreturn]] void refuse(const Finding& finding) {
  exit_on_uncaught_check_error();
  throw CheckError(finding);
}

void read(const Flag& flag, const std::string& source, const std::string& text, Options& options) {
  try {
    flag.read(options, text);
  } catch (const Expected& expected) {
    refuse({.what = "wrong value for " + source, .expected = expected.what, .got = fmt::format("'{}'", text)});
  }
}

[[noreturn]] void refuse_unknown(const std::string& word) {
  std::vector<std::string> names;
  for (const Flag& flag : kFlags) names.push_back(fmt::format("--{}", flag.name));
  refuse({.what = "unknown flag " + word, .fix = fmt::format("did you mean {}?", nearest_names(word, names).front())});
}

}  // namespace

std::string variable_of(std::string_view flag) {
  const std::string name =
      flag == "apex-hooks" ? "apex-hooks" : fmt::format("apex-hooks{}", flag.substr(flag.find('-')));
  return boost::to_upper_copy(boost::replace_all_copy(name, "-", "_"), std::locale::classic());
}

po::options_description options_description() {
  po::options_description description("apex-hooks", 120);
  for (const Flag& flag : kFlags) {
    auto* value = po::value<std::string>();
    description.add_options()(
        flag.name,
        flag.value_name != nullptr ? value->value_name(flag.value_name) : value->implicit_value("1", "")->zero_tokens(),
        flag.help);
  }
  return description;
}

Options options_from(const po::variables_map& values) {
  Options options;
  for (const Flag& flag : kFlags) {
    const std::string variable = variable_of(flag.name);
    if (values.contains(flag.name)) {
      read(flag, fmt::format("--{}", flag.name), values[flag.name].as<std::string>(), options);
    } else if (const char* text = std::getenv(variable.c_str()); text != nullptr && *text != '\0') {
      read(flag, variable, text, options);
    }
  }
  return options;
}

Options Options::parse(int& argc, char** argv) {
  // Only our own words go to the parser: what the others mean, and how they are spelt, is the job's business.
  std::vector<std::string> ours;
  std::vector<char*> theirs(argv, argv + std::min(argc, 1));
  for (int i = 1; i < argc; ++i) {
    const std::string word = argv[i];
    if (word == "--") {
      theirs.insert(theirs.end(), argv + i, argv + argc);
      break;
    }
    if (!word.starts_with("--apex-")) {
      theirs.push_back(argv[i]);
      continue;
    }
    const std::string name = word.substr(0, word.find('='));
    const Flag* flag = std::ranges::find(kFlags, name.substr(2), &Flag::name);
    if (flag == std::end(kFlags)) refuse_unknown(name);
    ours.push_back(word);
    if (flag->value_name != nullptr && name == word && i + 1 < argc) ours.emplace_back(argv[++i]);
  }

  po::variables_map values;
  try {
    po::store(po::command_line_parser(ours).options(options_description()).run(), values);
  } catch (const po::error& error) {
    refuse({.what = error.what()});
  }
  Options options = options_from(values);
  std::ranges::copy(theirs, argv);
  if (std::ssize(theirs) < argc) argv[theirs.size()] = nullptr;
  argc = static_cast<int>(theirs.size());
  return options;
}

}  // namespace apex_hooks

#include <cstdlib>
#include <locale>

#include <boost/program_options/parsers.hpp>
#include <gmock/gmock.h>

#include <apex_hooks/program_options.h>

namespace apex_hooks {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;
using Words = std::vector<std::string>;

// Leaves in `words` what the parser left in argv.
Options parse(Words& words) {
  words.insert(words.begin(), "job");
  std::vector<char*> argv;
  for (std::string& word : words) argv.push_back(word.data());
  argv.push_back(nullptr);
  int argc = static_cast<int>(words.size());
  Options options = Options::parse(argc, argv.data());
  EXPECT_EQ(argv[argc], nullptr);
  words = Words(argv.begin() + 1, argv.begin() + argc);
  return options;
}

Options parse(Words&& words) { return parse(words); }

std::string error_of(Words words) {
  try {
    parse(words);
  } catch (const CheckError& error) {
    return error.what();
  }
  return "no error";
}

TEST(Options, TakesOnlyItsOwnWords) {
  Words words = {"--lr",           "-1", "--apex-hooks", "data.txt",    "--apex-log", "a b.jsonl",
                 "--apex-every=5", "-x", "--",           "--apex-quiet"};
  const Options options = parse(words);
  EXPECT_THAT(words, ElementsAre("--lr", "-1", "data.txt", "-x", "--", "--apex-quiet"));
  EXPECT_TRUE(options.enabled);
  EXPECT_FALSE(options.quiet);
  EXPECT_EQ(options.log, "a b.jsonl");
  EXPECT_EQ(options.every, 5);
  EXPECT_FALSE(parse({"--apex-log", "x"}).enabled);
}

TEST(Options, NumbersAreReadAlikeInEveryLocale) {
  struct German : std::numpunct<char> {
    char do_decimal_point() const override { return ','; }
    char do_thousands_sep() const override { return '.'; }
    std::string do_grouping() const override { return "\3"; }
  };
  const std::locale usual = std::locale::global({std::locale::classic(), new German});
  EXPECT_EQ(parse({"--apex-peak-tflops", "1.500"}).peak_tflops, 1.5);
  EXPECT_THAT(error_of({"--apex-every", "1.000"}), HasSubstr("a whole number"));
  std::locale::global(usual);
}

TEST(Options, AFlagBeatsTheEnvironment) {
  const std::map<std::string, const char*> variables = {
      {"APEX_HOOKS", "1"}, {"APEX_HOOKS_FIRST_STEP", "7"}, {"APEX_HOOKS_SKIP", "cores,gpus"}};
  for (const auto& [name, value] : variables) setenv(name.c_str(), value, 1);
  const Options options = parse({"--apex-first-step", "9"});
  EXPECT_TRUE(options.enabled);
  EXPECT_EQ(options.first_step, 9);
  EXPECT_THAT(options.skip, ElementsAre("cores", "gpus"));
  EXPECT_EQ(parse({}).first_step, 7);
  setenv("APEX_HOOKS_FIRST_STEP", "soon", 1);
  EXPECT_THAT(error_of({}), HasSubstr("APEX_HOOKS_FIRST_STEP"));
  for (const auto& [name, value] : variables) unsetenv(name.c_str());
}

TEST(Options, AWrongFlagIsNamed) {
  EXPECT_THAT(error_of({"--apex-hook"}), HasSubstr("unknown flag --apex-hook\n  fix:      did you mean --apex-hooks?"));
  EXPECT_THAT(error_of({"--apex-checks", "maybe"}), HasSubstr("one of fail, warn, off"));
  EXPECT_THAT(error_of({"--apex-log"}), HasSubstr("--apex-log"));
  EXPECT_THAT(error_of({"--apex-log", "--steps", "5"}), HasSubstr("--apex-log"));
  for (const char* value : {"0", "-3", "1.5", "x", "99999999999999999999"}) {
    EXPECT_THAT(error_of({"--apex-every", value}), HasSubstr("--apex-every")) << value;
  }
  for (const char* value : {"0", "nan", "inf"}) {
    EXPECT_THAT(error_of({"--apex-peak-tflops", value}), HasSubstr("--apex-peak-tflops")) << value;
  }
}

TEST(Options, JoinAJobsOwnParser) {
  namespace po = boost::program_options;
  po::options_description flags;
  flags.add_options()("steps", po::value<int>(), "");
  flags.add(options_description());
  po::variables_map values;
  po::store(po::command_line_parser(Words{"--apex-hooks", "--steps", "3", "--apex-group", "self"}).options(flags).run(),
            values);
  EXPECT_TRUE(options_from(values).enabled);
  EXPECT_EQ(options_from(values).group, Options::Ranks::self);
  EXPECT_EQ(values["steps"].as<int>(), 3);
}

}  // namespace
}  // namespace apex_hooks

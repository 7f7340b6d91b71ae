#include "plugin/records/report/reader.h"

#include <cerrno>
#include <cmath>
#include <limits>
#include <memory>
#include <system_error>

#include <fmt/format.h>
#include <simdjson.h>

#include "plugin/records/fields.h"

namespace apex_hooks::report {
namespace {

using simdjson::dom::element;
using simdjson::dom::object;

constexpr std::string_view kByteOrderMark = "\xEF\xBB\xBF";
constexpr std::int64_t kLargestStep = std::int64_t{1} << 53;  // leaves room for arithmetic on step numbers

struct BadLine : std::runtime_error {
  using runtime_error::runtime_error;
};

class JsonReader {
 public:
  explicit JsonReader(object json) : json_(json), next_(json.begin()) {}

  void operator()(std::string_view name, auto& member) {
    name_ = name;
    // Fields nearly always come in the order in which they are asked for.
    auto found = next_;
    if (found == json_.end() || !found.key_equals(name)) {
      for (found = json_.begin(); found != json_.end() && !found.key_equals(name);) ++found;
      if (found == json_.end()) return;
    }
    read(found.value(), member);
    next_ = ++found;
  }
  void unless(const auto& /*usual*/, std::string_view name, auto& member) { (*this)(name, member); }
  void derived(std::string_view name, const auto& /*value*/) {
    if (next_ != json_.end() && next_.key_equals(name)) ++next_;
  }

 private:
  [[noreturn]] void refuse() const { throw BadLine(fmt::format("`{}` has a value that it cannot have", name_)); }

  template <class T>
  T as(element json) const {
    T value{};
    if (json.get(value) != simdjson::SUCCESS) refuse();
    return value;
  }

  template <class T>
  void read(element json, T& member) const {
    if (!json.is_null()) return convert(json, member);
    if constexpr (std::floating_point<T>) member = std::numeric_limits<T>::quiet_NaN();
  }

  void convert(element json, std::string_view& text) const { text = as<std::string_view>(json); }
  void convert(element json, std::string& text) const { text = as<std::string_view>(json); }
  void convert(element json, double& real) const { real = as<double>(json); }

  void convert(element json, WideCount& count) const {
    count = json.is_uint64() ? static_cast<WideCount>(as<std::uint64_t>(json)) : as<double>(json);
  }

  template <std::integral T>
  void convert(element json, T& integer) const {
    // Tools that rewrite JSON may spell 1024 as 1024.0.
    const WideCount number = json.is_int64() ? static_cast<WideCount>(as<std::int64_t>(json)) : as<double>(json);
    if (number < std::numeric_limits<T>::min() || number > std::numeric_limits<T>::max()) refuse();
    integer = static_cast<T>(number);
    if (integer != number) refuse();
  }

  void convert(element json, Status& status) const {
    for (const Status candidate : {Status::pass, Status::warn, Status::fail}) {
      status = candidate;
      if (to_string(status) == as<std::string_view>(json)) return;
    }
    refuse();
  }

  template <class T>
  void convert(element json, std::optional<T>& maybe) const {
    convert(json, maybe.emplace());
  }

  template <class T>
    requires std::is_class_v<T>
  void convert(element json, T& compound) const {
    if constexpr (requires(JsonReader field) { fields(field, compound); }) {
      JsonReader field(as<object>(json));
      fields(field, compound);
    } else if constexpr (NamedValues<T>) {
      for (const auto [name, member] : as<object>(json)) {
        typename T::value_type::second_type value{};
        read(member, value);
        compound.insert(compound.end(), {std::string(name), value});
      }
    } else {
      for (const element member : as<simdjson::dom::array>(json)) read(member, compound.emplace_back());
    }
  }

  object json_;
  object::iterator next_;
  std::string_view name_;
};

template <std::size_t Index = 0>
bool become(Record& record, std::string_view type) {
  if constexpr (Index < kRecordTypes.size()) {
    if (type != kRecordTypes[Index]) return become<Index + 1>(record, type);
    record.emplace<Index>();
  }
  return Index < kRecordTypes.size();
}

void check_schema(JsonReader field) {
  int schema = kLogSchema;
  field(kSchemaField, schema);
  if (schema > kLogSchema) {
    throw std::runtime_error(
        fmt::format("it has schema {}, and this apex-hooks reads schema {}: use a newer one", schema, kLogSchema));
  }
}

void check_steps(const Record& record) {
  const auto within = [](std::int64_t number, std::int64_t least) { return number >= least && number <= kLargestStep; };
  const auto* step = std::get_if<StepRecord>(&record);
  const auto* run = std::get_if<RunRecord>(&record);
  if ((step != nullptr && !(within(step->step, -kLargestStep) && within(step->steps, 1))) ||
      (run != nullptr && !within(run->first_step, -kLargestStep))) {
    throw BadLine("a step number is out of range");
  }
}

// `line` is followed in memory by simdjson's padding.
void read_line(simdjson::dom::parser& parser, std::string_view line, const RecordVisitor& visit) {
  if (line.starts_with(kByteOrderMark)) line.remove_prefix(kByteOrderMark.size());
  if (line.find_first_not_of(" \t\r") == std::string_view::npos) return;

  object json;
  if (const auto error = parser.parse(line.data(), line.size(), false).get(json)) {
    throw BadLine(error == simdjson::UTF8_ERROR ? "it is not UTF-8" : "it is not a whole JSON object");
  }
  JsonReader field(json);
  std::string_view type;
  field(kTypeField, type);
  if (type.empty()) throw BadLine("it has no `type`");

  Record record;
  if (!become(record, type)) return;
  if (std::holds_alternative<RunRecord>(record)) check_schema(field);
  std::visit([&](auto& typed) { fields(field, typed); }, record);
  check_steps(record);
  std::string_view run_id;
  field(kRunIdField, run_id);
  visit(std::move(record), run_id);
}

}  // namespace

Skipped read_records(std::istream& log, const RecordVisitor& visit) {
  // Only the pages that a line reaches are ever touched.
  const auto buffer = std::make_unique_for_overwrite<char[]>(kLongestLine + 1 + simdjson::SIMDJSON_PADDING);
  simdjson::dom::parser parser;
  Skipped skipped;
  std::int64_t number = 1;
  for (; log.getline(buffer.get(), kLongestLine + 1); ++number) {
    const bool finished = !log.eof();
    const std::string_view line(buffer.get(), log.gcount() - (finished ? 1 : 0));
    try {
      read_line(parser, line, visit);
    } catch (const BadLine& problem) {
      if (skipped.lines == 0) skipped.first = fmt::format("line {}: {}", number, problem.what());
      if (finished) ++skipped.lines;
    }
  }
  if (log.bad()) throw std::system_error(errno, std::generic_category());
  if (!log.eof()) throw std::runtime_error(fmt::format("line {} is longer than {} MiB", number, kLongestLine >> 20));
  return skipped;
}

}  // namespace apex_hooks::report

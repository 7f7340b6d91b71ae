#include "plugin/records/json_line.h"

#include <charconv>
#include <cmath>
#include <cstring>

#include <fmt/compile.h>

#include "plugin/records/fields.h"
#include "plugin/records/text.h"

namespace apex_hooks {
namespace {

// Writes straight into the buffer: building a JSON tree first costs several times a step's whole budget for the log.
// Every value is followed by a comma, and a closing bracket takes the place of the last.
class JsonWriter {
 public:
  explicit JsonWriter(fmt::memory_buffer& out) : out_(out) {}

  // Inlined, so that a name's length is a constant and copying it is no call.
  [[gnu::always_inline]] void operator()(std::string_view name, const auto& member) {
    char* next = room_for(name.size() + 3);
    *next++ = '"';
    std::memcpy(next, name.data(), name.size());
    std::memcpy(next + name.size(), "\":", 2);  // NOLINT(bugprone-not-null-terminated-result)
    element(member);
  }
  void unless(const auto& usual, std::string_view name, const auto& member) {
    if (member != usual) (*this)(name, member);
  }
  [[gnu::always_inline]] void derived(std::string_view name, const auto& member) { (*this)(name, member); }

  void enclose(char open, const auto& write_elements, char close) {
    out_.push_back(open);
    write_elements();
    if (out_[out_.size() - 1] == ',') out_.resize(out_.size() - 1);
    out_.push_back(close);
  }

 private:
  [[gnu::always_inline]] char* room_for(std::size_t bytes) {
    const std::size_t size = out_.size();
    out_.resize(size + bytes);
    return out_.data() + size;
  }

  [[gnu::always_inline]] void raw(std::string_view text) {
    std::memcpy(room_for(text.size()), text.data(), text.size());
  }

  void number(double finite) { fmt::format_to(fmt::appender(out_), FMT_COMPILE("{}"), finite); }
  void number(std::integral auto integer) {
    constexpr std::size_t kLongest = 20;
    char* start = room_for(kLongest);
    out_.resize(std::to_chars(start, start + kLongest, integer).ptr - out_.data());
  }

  void element(const auto& member) {
    value(member);
    out_.push_back(',');
  }

  void value(std::string_view text) { raw(json_string(text)); }
  void value(const std::string& text) { value(std::string_view(text)); }
  void value(Status status) { value(to_string(status)); }
  void value(int integer) { number(integer); }
  void value(std::int64_t integer) { number(integer); }
  void value(double real) { std::isfinite(real) ? number(real) : raw("null"); }

  void value(WideCount count) {
    const auto rounded = static_cast<double>(count);  // x87's own conversions to integers are slow
    if (rounded >= 0 && rounded < 0x1p53) return number(std::llrint(rounded));
    count >= 0 && count < 0x1p64L ? number(static_cast<std::uint64_t>(count)) : value(rounded);
  }

  template <class T>
  void value(const std::optional<T>& maybe) {
    maybe ? value(*maybe) : raw("null");
  }

  template <class T>
  void value(const T& compound) {
    if constexpr (requires { fields(*this, compound); }) {
      enclose('{', [&] { fields(*this, compound); }, '}');
    } else if constexpr (NamedValues<T>) {
      enclose('{', [&] { entries(compound); }, '}');
    } else {
      enclose('[', [&] { elements(compound); }, ']');
    }
  }

  void entries(const auto& named_values) {
    for (const auto& [name, member] : named_values) {
      value(name);
      out_.push_back(':');
      element(member);
    }
  }

  void elements(const auto& list) {
    for (const auto& member : list) element(member);
  }

  fmt::memory_buffer& out_;
};

}  // namespace

void append_json_line(fmt::memory_buffer& out, const Record& record, std::string_view run_id) {
  JsonWriter field(out);
  const auto write_fields = [&] {
    field(kTypeField, kRecordTypes[record.index()]);
    std::visit([&](const auto& typed) { fields(field, typed); }, record);
    field.unless("", kRunIdField, run_id);
  };
  field.enclose('{', write_fields, '}');
}

std::string to_json_line(const Record& record) {
  fmt::memory_buffer line;
  append_json_line(line, record, "");
  return fmt::to_string(line);
}

}  // namespace apex_hooks

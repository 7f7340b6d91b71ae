#include "estimators/config_file.h"

#include <array>
#include <cerrno>
#include <fstream>
#include <map>
#include <sstream>
#include <system_error>
#include <vector>

#include <fmt/format.h>
#include <nlohmann/json.hpp>
#include <yaml-cpp/eventhandler.h>
#include <yaml-cpp/exceptions.h>
#include <yaml-cpp/parser.h>

#include <apex_hooks/finding.h>

#include "estimators/keys.h"

namespace apex_hooks {
namespace {

using nlohmann::json;

const std::string kTooDeep = fmt::format("it is nested more than {} levels deep", kMaxConfigDepth);

/// Builds the tree as the parser goes, so that deep nesting and aliases of aliases are stopped before they cost much.
class YamlTree final : public YAML::EventHandler {
 public:
  json root;

  void OnDocumentStart(const YAML::Mark& mark) override { mark_ = mark; }
  void OnDocumentEnd() override {}
  void OnNull(const YAML::Mark& mark, YAML::anchor_t anchor) override { add(mark, {nullptr, anchor}); }
  void OnScalar(const YAML::Mark& mark, const std::string&, YAML::anchor_t anchor, const std::string& text) override {
    add(mark, {text, anchor, text.size() + 1});
  }
  void OnAlias(const YAML::Mark& mark, YAML::anchor_t anchor) override {
    const auto found = anchored_.find(anchor);
    if (found == anchored_.end()) throw YAML::Exception(mark, "an alias refers to a value that holds it");
    charge(mark, found->second);
    add(mark, found->second);
  }
  void OnSequenceStart(const YAML::Mark& mark, const std::string&, YAML::anchor_t anchor,
                       YAML::EmitterStyle::value) override {
    open(mark, {json::array(), anchor});
  }
  void OnMapStart(const YAML::Mark& mark, const std::string&, YAML::anchor_t anchor,
                  YAML::EmitterStyle::value) override {
    open(mark, {json::object(), anchor});
  }
  void OnSequenceEnd() override { close(); }
  void OnMapEnd() override { close(); }

 private:
  struct Node {  // NOLINT(bugprone-exception-escape): json's destructor allocates
    json value;
    YAML::anchor_t anchor = YAML::NullAnchor;
    std::size_t bytes = 1;
    std::size_t height = 0;
    std::optional<std::string> key = {};  ///< in a map, the one that waits for its value
  };

  void charge(const YAML::Mark& mark, const Node& copied) {
    copied_bytes_ += copied.bytes;
    if (copied_bytes_ > kMaxYamlBytes) throw YAML::Exception(mark, "its aliases expand past the size limit");
  }

  void open(const YAML::Mark& mark, Node node) {
    if (open_.size() == kMaxConfigDepth) throw YAML::Exception(mark, kTooDeep);
    node.height = 1;
    open_.push_back(std::move(node));
  }

  void close() {
    Node node = std::move(open_.back());
    open_.pop_back();
    if (node.value.contains("<<")) {  // a merge key: its entries fill in those that the map lacks
      const json merged = std::move(node.value["<<"]);
      node.value.erase("<<");
      for (const json& source : merged.is_array() ? merged : json::array({merged})) {
        if (!source.is_object()) throw YAML::Exception(mark_, "'<<' needs a map");
        node.value.insert(source.begin(), source.end());
      }
    }
    add(mark_, std::move(node));
  }

  void add(const YAML::Mark& mark, Node node) {
    mark_ = mark;
    if (open_.size() + node.height > kMaxConfigDepth) throw YAML::Exception(mark, kTooDeep);
    if (const auto anchor = std::exchange(node.anchor, YAML::NullAnchor); anchor != YAML::NullAnchor) {
      charge(mark, node);
      anchored_[anchor] = node;
    }
    if (open_.empty()) {
      if (node.value.is_null()) return;
      if (!root.is_null()) throw YAML::Exception(mark, "it holds more than one document");
      root = std::move(node.value);
      return;
    }
    Node& parent = open_.back();
    parent.bytes += node.bytes;
    parent.height = std::max(parent.height, node.height + 1);
    if (parent.value.is_array()) {
      parent.value.push_back(std::move(node.value));
    } else if (parent.key) {
      parent.value[*std::exchange(parent.key, std::nullopt)] = std::move(node.value);
    } else {
      parent.key = node.value.is_string() ? node.value.get<std::string>() : shown(node.value);
      if (parent.value.contains(*parent.key)) throw YAML::Exception(mark, shown(*parent.key) + " is given twice");
    }
  }

  YAML::Mark mark_;
  std::vector<Node> open_;
  std::map<YAML::anchor_t, Node> anchored_;
  std::size_t copied_bytes_ = 0;
};

/// A parser's message quotes the input, which may be long or hold control characters.
std::string printable(std::string message) {
  constexpr std::size_t kLongest = 240;
  if (message.size() > kLongest) message = message.substr(0, kLongest) + "...";
  std::ranges::replace_if(message, [](unsigned char byte) { return byte < ' ' || byte > '~'; }, '?');
  return message;
}

/// Shown escaped, a line gives away the tab or the no-break space that an editor hides.
std::string line_of(const std::string& text, int index) {
  std::istringstream stream(text);
  std::string line;
  while (index-- >= 0 && std::getline(stream, line)) continue;
  return line;
}

/// A pass that builds nothing, so that deep nesting costs no memory, and that knows which key an error follows.
class JsonCheck final : public json::json_sax_t {
 public:
  explicit JsonCheck(const std::string& file) : file_(file) {}

  bool null() override { return true; }
  bool boolean(bool) override { return true; }
  bool number_integer(number_integer_t) override { return true; }
  bool number_unsigned(number_unsigned_t) override { return true; }
  bool number_float(number_float_t, const string_t&) override { return true; }
  bool string(string_t&) override { return true; }
  bool binary(binary_t&) override { return true; }
  bool start_object(std::size_t) override { return descend(1); }
  bool start_array(std::size_t) override { return descend(1); }
  bool end_object() override { return descend(-1); }
  bool end_array() override { return descend(-1); }
  bool key(string_t& key) override {
    key_ = key;
    return true;
  }
  bool parse_error(std::size_t, const std::string&, const json::exception& error) override {
    const std::string message = error.what();  // "[json.exception.NAME] TEXT"
    fail("it is not valid UTF-8 JSON: " + printable(message.substr(message.find(' ') + 1)));
  }

 private:
  bool descend(int levels) {
    depth_ += levels;
    if (depth_ > kMaxConfigDepth) fail(kTooDeep);
    return true;
  }
  [[noreturn]] void fail(const std::string& problem) const {
    refuse(file_, key_.empty() ? problem : fmt::format("{} (the last key was {})", problem, shown(key_)));
  }

  const std::string& file_;
  std::string key_;
  int depth_ = 0;
};

}  // namespace

void refuse(const std::string& file, const std::string& problem) {
  throw CheckError(fmt::format("{}: {}", file, problem));
}

ConfigFile::ConfigFile(const std::filesystem::path& path) : name(path.string()) {
  std::ifstream stream(path, std::ios::binary);
  std::array<char, 16384> block{};
  while (stream) {
    stream.read(block.data(), block.size());
    text.append(block.data(), stream.gcount());
    if (text.size() > kMaxConfigBytes)
      refuse(name, fmt::format("it is over the limit of {} MiB", kMaxConfigBytes >> 20));
  }
  if (!stream.eof()) refuse(name, "cannot read it: " + std::generic_category().message(errno));
}

json ConfigFile::as_json() const {
  JsonCheck check(name);
  json::sax_parse(text, &check, json::input_format_t::json, /*strict=*/true, /*ignore_comments=*/true);
  return json::parse(text, nullptr, /*allow_exceptions=*/true, /*ignore_comments=*/true);
}

json ConfigFile::as_yaml() const {
  if (text.size() > kMaxYamlBytes)
    refuse(name, fmt::format("it is over the limit of {} KiB for YAML", kMaxYamlBytes >> 10));
  std::istringstream stream(text);
  YamlTree tree;
  try {
    YAML::Parser parser(stream);
    // A stray comma makes the parser give empty documents for ever.
    for (int documents = 0; parser.HandleNextDocument(tree); ++documents) {
      if (documents > 2) refuse(name, "it is not one YAML document");
    }
  } catch (const YAML::Exception& error) {
    refuse(name, fmt::format("line {}: {}, at {}", error.mark.line + 1, printable(error.msg),
                             shown(line_of(text, error.mark.line))));
  }
  return std::move(tree.root);
}

}  // namespace apex_hooks

#include <nlohmann/json.hpp>

#include <apex_hooks/estimate.h>
#include <apex_hooks/finding.h>

#include "estimators/config_file.h"
#include "estimators/readers.h"

namespace apex_hooks {
namespace {

/// A name such as /dev/stdin says nothing, and then the first character decides.
bool is_json(const std::filesystem::path& path, const std::string& text) {
  const std::string extension = lowercase(path.extension().string());
  if (extension == ".json" || extension == ".yaml" || extension == ".yml") return extension == ".json";
  const std::size_t first = text.find_first_not_of("\xEF\xBB\xBF \t\r\n");
  return first != std::string::npos && (text[first] == '{' || text[first] == '/');
}

void require_countable(const ModelDescription& model, const Keys& keys) {
  try {
    estimate(model);
  } catch (const CheckError& error) {
    keys.refuse_largest(error.what());
  }
}

Apex1Config read_apex1_file(const ConfigFile& file) {
  const nlohmann::json tree = file.as_yaml();
  Keys keys(file.name, tree);
  const Apex1Config config = read_apex1(keys);
  require_countable(describe(config), keys);
  return config;
}

}  // namespace

Apex1Config read_apex1_config(const std::filesystem::path& file) { return read_apex1_file(ConfigFile(file)); }

ModelDescription read_model_config(const std::filesystem::path& path) {
  std::error_code unreadable;  // reported when the file is opened
  const std::filesystem::path config = std::filesystem::is_directory(path, unreadable) ? path / "config.json" : path;
  const ConfigFile file(config);
  if (!is_json(config, file.text)) return describe(read_apex1_file(file));
  const nlohmann::json tree = file.as_json();
  Keys keys(file.name, tree);
  ModelDescription model = read_huggingface(keys);
  require_countable(model, keys);
  return model;
}

}  // namespace apex_hooks

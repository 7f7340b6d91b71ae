// A Hugging Face config read through its family's data.
#pragma once

#include <apex_hooks/description.h>

#include "estimators/families.h"
#include "estimators/keys.h"

namespace apex_hooks {

struct FamilyKeys {
  Keys& keys;
  const Family& family;

  bool read(const Switch& setting) const {
    return setting.key.empty() ? setting.value : keys.flag(setting.key).value_or(setting.value);
  }
  std::int64_t read(const Size& setting, Range range = {}) const {
    return setting.key.empty() ? setting.value : keys.size(setting.key, range).value_or(setting.value);
  }
  /// The name that the file uses, or else the last, which is the usual one.
  std::string_view name_among(const Names& names) const;

  /// A norm of this family's kind.
  NormDescription norm(std::int64_t width, std::int64_t uses = 1) const;
};

std::vector<LayerDescription> read_layers(const FamilyKeys& config, std::int64_t hidden);

}  // namespace apex_hooks

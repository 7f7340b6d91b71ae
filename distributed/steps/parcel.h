// One message up the tree.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "distributed/steps/farewell.h"
#include "distributed/steps/sample.h"

namespace apex_hooks {

struct Parcel {
  std::vector<Sample> samples = {};
  std::optional<Farewell> farewell = {};  // set in the sender's last message
};

std::string to_bytes(const Parcel& parcel);
Parcel parcel_from(std::string bytes);

}  // namespace apex_hooks

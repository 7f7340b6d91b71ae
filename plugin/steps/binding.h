// What the step path needs to know of a model. Start-up makes one, and rebind() another.
#pragma once

#include <map>
#include <memory>
#include <string>
#include <vector>

#include "distributed/startup/parameter_count.h"
#include "hooks/step/weight_view.h"
#include "plugin/steps/rotation.h"

namespace apex_hooks {

struct Binding {
  struct Weight {
    std::string name;
    WeightView view;
  };

  std::vector<Weight> weights;  // in the order of the placement
  Rotation rotation;
  std::shared_ptr<const Declarations> declarations =
      std::make_shared<Declarations>(Layout(), std::vector<RoutedExperts>());
  ElementsByModule counted_here;
  Peaks peaks;
  double devices = 0;  // this rank's share
};

}  // namespace apex_hooks

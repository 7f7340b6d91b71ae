// The two config formats, each translated from its parsed keys.
#pragma once

#include <apex_hooks/apex1.h>
#include <apex_hooks/description.h>

#include "estimators/keys.h"

namespace apex_hooks {

Apex1Config read_apex1(Keys& keys);
ModelDescription read_huggingface(Keys& keys);

}  // namespace apex_hooks

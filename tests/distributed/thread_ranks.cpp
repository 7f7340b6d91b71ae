#include "tests/distributed/ranks.h"
#include "tests/distributed/thread_group.h"

namespace apex_hooks::testing {

void on_ranks(int size, const std::function<void(Group&)>& body) {
  if (size == 1) {
    body(*single_group());
  } else {
    Network(size).run(body);
  }
}

}  // namespace apex_hooks::testing

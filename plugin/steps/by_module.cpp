#include "plugin/steps/by_module.h"

#include <algorithm>

#include <fmt/format.h>

#include "common/names.h"

namespace apex_hooks {
namespace {

// Where each rank along `expert` numbers its own experts from 0, only this mark and its place tell them apart.
constexpr char kPlaceMark = '@';

// "blocks.1.experts.3" for "blocks.1.experts.3.up.weight". Empty where one tensor stacks all of a layer's experts.
std::string_view expert_of(std::string_view name) {
  for (; name.find('.') != std::string_view::npos; name = module_of(name)) {
    const std::string_view last = name.substr(name.rfind('.') + 1);
    if (!last.empty() && last.back() >= '0' && last.back() <= '9' &&
        (last.find_first_not_of("0123456789") == std::string_view::npos || last.starts_with("expert"))) {
      return name;
    }
    if (last.find("expert") != std::string_view::npos) return {};
  }
  return name.starts_with("expert") && name.back() >= '0' && name.back() <= '9' ? name : std::string_view();
}

}  // namespace

WorkByModule work_by_module(const std::vector<WeightWork>& work) {
  WorkByModule modules;
  for (const WeightWork& weight : work) {
    const auto book = [&](std::string_view module, const ModuleWork& part) {
      if (part.forward + part.backward > 0) modules[std::string(module)] += part;
    };
    const std::string_view module = module_of(weight.name);
    book(module, {.forward = weight.flops.forward - weight.attention,
                  .backward = weight.flops.backward - weight.attention_backward});
    // Attention is the work of the module that holds the projection before it, not of that projection.
    book(module_of(module),
         {.forward = weight.attention, .backward = weight.attention_backward, .attention = weight.attention});
  }
  return modules;
}

TokensByExpert tokens_by_expert(const std::vector<WeightWork>& work, const Declarations& declarations,
                                const Grid& grid) {
  TokensByExpert tokens;
  if (grid.place(kTensor) != 0) return tokens;
  for (const WeightWork& weight : work) {
    Declarations::Said said;
    declarations.look_up(weight.name, said);
    const std::string_view expert = expert_of(weight.name);
    if (said.experts == nullptr || expert.empty()) continue;
    // Each of an expert's matrices takes all of its tokens.
    std::int64_t& most = tokens[fmt::format("{}{}{}", expert, kPlaceMark, grid.place(said.split & kExpert))];
    most = std::max(most, weight.rows);
  }
  return tokens;
}

std::vector<ExpertRecord> expert_records(const TokensByExpert& tokens) {
  const auto unmarked = [](const std::string& name) { return name.substr(0, name.rfind(kPlaceMark)); };
  std::map<std::string, int> places;
  for (const auto& [name, count] : tokens) ++places[unmarked(name)];
  std::vector<ExpertRecord> records;
  for (const auto& [name, count] : tokens)
    records.push_back({places[unmarked(name)] > 1 ? name : unmarked(name), count});
  return records;
}

}  // namespace apex_hooks

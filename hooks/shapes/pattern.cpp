#include "hooks/shapes/pattern.h"

#include <algorithm>
#include <charconv>
#include <unordered_map>

#include <fmt/format.h>
#include <fmt/ranges.h>

namespace apex_hooks {
namespace {

using Factor = Pattern::Factor;
using Term = Pattern::Term;

constexpr std::string_view kSpace = " \t\r\n";
constexpr std::string_view kSeparators = " \t\r\n,";
constexpr std::string_view kWordLetters = "0123456789_abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ";

/// Removes from the front of `text` all that is in `letters`, and returns it.
std::string_view take(std::string_view& text, std::string_view letters) {
  const std::string_view taken = text.substr(0, text.find_first_not_of(letters));
  text.remove_prefix(taken.size());
  return taken;
}

Factor take_factor(std::string_view& text, bool divides) {
  const std::string_view word = take(text, kWordLetters);
  if (word.empty()) {
    throw PatternError(text.empty() ? "a name or a number is missing at the end"
                                    : fmt::format("a name or a number should stand at \"{}\"", text));
  }
  if (word.front() > '9') return {.name = std::string(word), .divides = divides};
  Factor factor{.divides = divides};
  const auto [end, error] = std::from_chars(word.data(), word.data() + word.size(), factor.number);
  if (end != word.data() + word.size()) throw PatternError(fmt::format("\"{}\" is neither a number nor a name", word));
  if (error != std::errc()) throw PatternError(fmt::format("{} does not fit in 64 bits", word));
  if (divides && factor.number == 0) throw PatternError("it divides by 0");
  return factor;
}

Term take_term(std::string_view& text) {
  const std::string_view start = text;
  Term term;
  for (bool divides = false;;) {
    term.factors.push_back(take_factor(text, divides));
    term.text = start.substr(0, start.size() - text.size());
    take(text, kSpace);
    if (!text.starts_with('*') && !text.starts_with('/')) break;
    divides = text.starts_with('/');
    text.remove_prefix(1);
    take(text, kSpace);
  }
  if (term.text == "_") term.factors.clear();
  if (std::ranges::find(term.factors, "_", &Factor::name) != term.factors.end()) {
    throw PatternError(fmt::format("_ cannot be a part of \"{}\"; use a new name", term.text));
  }
  return term;
}

/// A term's known factors as a fraction, and the rest.
struct Value {
  std::int64_t above = 1;
  std::int64_t below = 1;
  int unknowns = 0;
  const Factor* unknown = nullptr;
};

std::int64_t times(std::int64_t left, std::int64_t right, const Term& term) {
  std::int64_t product = 0;
  if (__builtin_mul_overflow(left, right, &product)) {
    throw PatternError(fmt::format("\"{}\" does not fit in 64 bits", term.text));
  }
  return product;
}

Value value_of(const Term& term, const Dims& dims) {
  Value value;
  for (const Factor& factor : term.factors) {
    std::int64_t number = factor.number;
    if (!factor.name.empty()) {
      const auto bound = dims.find(factor.name);
      if (bound == dims.end()) {
        ++value.unknowns;
        value.unknown = &factor;
        continue;
      }
      number = bound->second;
      if (number < 0 || (number == 0 && factor.divides)) {
        throw PatternError(fmt::format("{} is {}, which \"{}\" cannot use", factor.name, number, term.text));
      }
    }
    std::int64_t& side = factor.divides ? value.below : value.above;
    side = times(side, number, term);
  }
  return value;
}

enum class Fit { yes, no, open };

/// Solves `term == size` for its one new name, if it has just one.
Fit fit(const Term& term, std::int64_t size, Dims& dims) {
  if (term.factors.empty()) return Fit::yes;
  const Value value = value_of(term, dims);
  const std::int64_t scaled = times(size, value.below, term);
  if (value.unknowns == 0 || value.above == 0) return value.above == scaled ? Fit::yes : Fit::no;
  if (value.unknowns > 1) return Fit::open;
  const auto [dividend, divisor] =
      value.unknown->divides ? std::pair(value.above, scaled) : std::pair(scaled, value.above);
  if (divisor == 0 || dividend % divisor != 0) return Fit::no;
  dims.emplace(value.unknown->name, dividend / divisor);
  return Fit::yes;
}

struct TextHash : std::hash<std::string_view> {
  using is_transparent = void;
};

}  // namespace

std::string shape_text(Sizes sizes) { return fmt::format("[{}]", fmt::join(sizes, ", ")); }

Pattern::Pattern(std::string_view text) {
  if (text.size() > kMaxLength) {
    throw PatternError(fmt::format("it has {} characters, and the limit is {}", text.size(), kMaxLength));
  }
  if (text.starts_with('[') && text.ends_with(']')) text = text.substr(1, text.size() - 2);
  for (take(text, kSeparators); !text.empty(); take(text, kSeparators)) {
    if (text.starts_with("...")) {
      if (ellipsis_) throw PatternError("... can stand only once");
      ellipsis_ = terms_.size();
      text.remove_prefix(3);
    } else {
      terms_.push_back(take_term(text));
    }
  }
}

const Pattern& Pattern::cached(std::string_view text) {
  constexpr std::size_t kMaxCached = 1024;  // a job may format a new pattern on every step
  thread_local std::unordered_map<std::string, Pattern, TextHash, std::equal_to<>> cache;
  if (const auto found = cache.find(text); found != cache.end()) return found->second;
  Pattern pattern(text);
  if (cache.size() == kMaxCached) cache.clear();
  return cache.emplace(text, std::move(pattern)).first->second;
}

bool Pattern::matches(Sizes sizes, Dims& dims) const {
  if (ellipsis_ ? sizes.size() < terms_.size() : sizes.size() != terms_.size()) return false;
  const std::size_t skipped = sizes.size() - terms_.size();
  // A later dimension may bind what an earlier one needs, as in "heads*width heads".
  for (;;) {
    const std::size_t known = dims.size();
    bool all_fit = true;
    const Term* open = nullptr;
    for (std::size_t i = 0; i < terms_.size(); ++i) {
      const Fit result = fit(terms_[i], sizes[i < ellipsis_.value_or(0) ? i : i + skipped], dims);
      if (result == Fit::no) all_fit = false;
      if (result == Fit::open) open = &terms_[i];
    }
    if (!open || !all_fit) return all_fit;
    if (dims.size() == known) {
      throw PatternError(fmt::format("\"{}\" has more than one unknown; give the others in dims", open->text));
    }
  }
}

std::string Pattern::expected(const Dims& dims) const {
  std::vector<std::string> parts;
  for (const Term& term : terms_) {
    const Value value = value_of(term, dims);
    if (term.factors.empty() || value.unknowns > 0) {
      parts.push_back(term.text);
    } else if (value.above % value.below == 0) {
      parts.push_back(fmt::to_string(value.above / value.below));
    } else {
      parts.push_back(fmt::format("{}/{} (not a whole number)", value.above, value.below));
    }
  }
  if (ellipsis_) parts.insert(parts.begin() + static_cast<std::ptrdiff_t>(*ellipsis_), "...");
  return fmt::format("[{}]", fmt::join(parts, ", "));
}

std::vector<std::string> Pattern::names() const {
  std::vector<std::string> names;
  for (const Term& term : terms_) {
    for (const Factor& factor : term.factors) {
      if (!factor.name.empty() && std::ranges::find(names, factor.name) == names.end()) names.push_back(factor.name);
    }
  }
  return names;
}

}  // namespace apex_hooks

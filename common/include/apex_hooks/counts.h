// The quantities that every room speaks of: FLOPs, parameters and peak rates.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace apex_hooks {

/// FLOPs of matmuls, convolutions and attention, 2 per multiply-add. Each is in just one of the first five fields.
template <class Count>
struct BasicFlops {
  Count forward = 0;
  Count backward = 0;
  Count recompute = 0;  ///< forward work run again inside backward
  Count duplicate = 0;  ///< second and later copies of work repeated along the `tensor` axis
  Count masked = 0;     ///< the part of the attention square that a mask removes, forward and backward
  Count no_grad = 0;    ///< the part of `forward` that ran without gradients

  /// The work that one device running the whole model would need.
  Count model() const { return forward + backward; }

  template <class Other>
  BasicFlops& operator+=(const BasicFlops<Other>& more) {
    forward += more.forward;
    backward += more.backward;
    recompute += more.recompute;
    duplicate += more.duplicate;
    masked += more.masked;
    no_grad += more.no_grad;
    return *this;
  }
  bool operator==(const BasicFlops&) const = default;
};

/// A sum of FLOPs over ranks or steps, which 64 bits cannot hold. Exact below 2^64; it rounds above, and never wraps.
using WideCount = long double;

using Flops = BasicFlops<std::int64_t>;
using WideFlops = BasicFlops<WideCount>;

struct ParameterCounts {
  std::int64_t total = 0;
  std::int64_t trainable = 0;
  std::int64_t active = 0;  ///< used by each token
  std::int64_t idle = 0;    ///< in the routed experts that a token does not use

  bool operator==(const ParameterCounts&) const = default;
};

/// The parameters that match `glob` are routed experts, and each token uses `active` of every `of`.
struct RoutedExperts {
  std::string glob;
  std::int64_t active = 0;
  std::int64_t of = 0;

  std::int64_t idle_part(std::int64_t elements) const {
    return elements / of * (of - active) + elements % of * (of - active) / of;
  }
};

/// What the hardware multiplies in, which autocast and the TF32 switch can make differ from the stored type.
/// `other` has no published peak.
enum class Arithmetic : std::uint8_t { fp64, fp32, tf32, fp16, bf16, fp8, int8, other };

inline constexpr std::array<std::string_view, 8> kArithmeticNames = {"fp64", "fp32", "tf32", "fp16",
                                                                     "bf16", "fp8",  "int8", "other"};

template <class T>
struct PerArithmetic : std::array<T, kArithmeticNames.size()> {
  using Array = std::array<T, kArithmeticNames.size()>;
  using Array::operator[];
  constexpr T& operator[](Arithmetic arithmetic) { return (*this)[static_cast<std::size_t>(arithmetic)]; }
  constexpr const T& operator[](Arithmetic arithmetic) const { return (*this)[static_cast<std::size_t>(arithmetic)]; }
};

/// Dense FLOP/s of one device; empty where it is not known.
using Peaks = PerArithmetic<std::optional<double>>;

}  // namespace apex_hooks

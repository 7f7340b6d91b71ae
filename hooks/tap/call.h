// A finished call of an operator, as its formula sees it.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>

#include <ATen/core/Tensor.h>
#include <ATen/core/ivalue.h>

#include "hooks/tap/notes.h"

namespace torch::autograd {
struct Node;
}

namespace apex_hooks::tap {

/// A view of one argument, boxed or not.
class Argument {
 public:
  static constexpr std::int64_t kNone = -1;

  constexpr Argument() = default;
  explicit Argument(const at::Tensor& tensor) : tensor_(&tensor) {}
  explicit Argument(std::int64_t number) : number_(number) {}
  explicit Argument(bool flag) : number_(flag ? 1 : 0) {}
  explicit Argument(const c10::SymInt& number) : number_(number.as_int_unchecked()) {}
  explicit Argument(const c10::IValue& boxed);
  template <std::size_t size>
  explicit Argument(const std::array<bool, size>& flags) : number_(0) {
    for (std::size_t i = 0; i < size; ++i) number_ |= std::int64_t{flags[i]} << i;
  }
  template <class T>
  explicit Argument(const std::optional<T>& maybe) : Argument(maybe ? Argument(*maybe) : Argument()) {}
  /// No formula reads arguments of other types.
  template <class T>
  explicit Argument(const T& /*unread*/) {}

  bool has_tensor() const { return tensor_ != nullptr && tensor_->defined(); }
  /// Of a list of tensors, the first.
  const at::Tensor& tensor() const { return *tensor_; }
  std::int64_t number() const { return number_; }
  bool flag() const { return number_ > 0; }
  /// One of an array of flags. An overload without the array has them all set.
  bool flag(int index) const { return (number_ >> index & 1) != 0; }
  /// Boxed calls only.
  c10::ArrayRef<c10::IValue> list() const { return list_->toListRef(); }

 private:
  const at::Tensor* tensor_ = nullptr;
  std::int64_t number_ = kNone;
  const c10::IValue* list_ = nullptr;
};

struct Call;

struct Cost {
  std::int64_t flops = 0;  // the masked part included
  std::int64_t masked = 0;
  bool unread_mask = false;
};

/// Whose switch lets float32 run as TF32 on a GPU.
enum class Tf32Switch : std::uint8_t { none, matmul, convolution, rnn };

enum class Family : std::uint8_t {
  product,    // of its first two arguments; it may be a part of attention
  attention,  // has no weight
  layer,      // anything else; its second argument is its weight
};

struct Formula {
  const char* op;         // every overload of it
  const char* arguments;  // by name, in the order that `cost` reads them; an overload may lack all but the first two
  std::optional<Cost> (*cost)(const Call&);  // none where it cannot be known
  Family family;
  Tf32Switch tf32;
  bool is_backward = false;
};

/// One overload that the tap counts.
struct Operator {
  static constexpr std::uint8_t kAbsent = 0xFF;

  std::string name;  // without the overload
  const Formula* formula = nullptr;
  std::array<std::uint8_t, 10> positions = {};  // of the formula's arguments in the schema
};

struct Call {
  const Operator& op;
  const Argument* arguments;  // in schema order
  const at::Tensor& result;   // the first

  // What the arguments do not say.
  DeclaredMask mask = {};
  HeadSizes heads = {};
  const torch::autograd::Node* node = nullptr;  // the derivative of the ATen operator whose backward this is

  const Argument& first = (*this)[0];
  const Argument& second = (*this)[1];

  /// The formula's argument of that index.
  const Argument& operator[](std::size_t index) const {
    static constexpr Argument kMissing;
    return op.positions[index] == Operator::kAbsent ? kMissing : arguments[op.positions[index]];
  }
  bool has_operands() const { return first.has_tensor() && second.has_tensor(); }
  const at::Tensor& left() const { return first.tensor(); }
  const at::Tensor& right() const { return second.tensor(); }

  /// Whether anything needs the gradient of that tensor input of the forward operator; `otherwise` where the operator
  /// was not called by its own autograd node.
  bool needs_gradient(std::size_t input, bool otherwise = true) const;
};

bool allows_tf32(Tf32Switch tf32);
Arithmetic arithmetic_of_rare(at::ScalarType type);

/// What the hardware multiplies in.
inline Arithmetic arithmetic_of(at::ScalarType type, bool on_cuda, Tf32Switch tf32) {
  if (C10_LIKELY(type == at::kFloat || type == at::kComplexFloat))
    return on_cuda && allows_tf32(tf32) ? Arithmetic::tf32 : Arithmetic::fp32;
  return type == at::kBFloat16 ? Arithmetic::bf16 : arithmetic_of_rare(type);
}

}  // namespace apex_hooks::tap

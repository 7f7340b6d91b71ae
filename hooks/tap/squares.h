// Recognises attention that is written by hand, among all the products under an AttentionMask.
//
// Attention is a product that makes a square of scores and a later one that uses it. So is a two-layer MLP, hence two
// of three more signs must hold: the products are batched, the square has equal sides, a softmax ran on it.
#pragma once

#include <array>
#include <cstdint>
#include <utility>

#include "hooks/tap/band.h"
#include "hooks/tap/entry.h"

namespace apex_hooks::tap {

/// A [batch, rows, inner] by [batch, inner, columns] product.
struct ProductShape {
  std::int64_t batch = 0;
  std::int64_t rows = 0;
  std::int64_t inner = 0;
  std::int64_t columns = 0;
  bool batched = false;
};

class Squares {
 public:
  /// A product that was booked in full, and may turn out to have made scores.
  struct Candidate {
    ProductShape shape = {};
    DeclaredMask mask = {};
    Entry entry = {};
    std::uint64_t sequence = 0;
    bool softmaxed = false;

    bool is_used_by(const ProductShape& product) const {
      const bool on_left = product.rows == shape.rows && product.inner == shape.columns;
      const bool on_right = product.inner == shape.columns && product.columns == shape.rows;
      const int signs = int{shape.batched} + int{shape.rows == shape.columns} + int{softmaxed};
      return product.batch == shape.batch && product.batched == shape.batched && (on_left || on_right) && signs >= 2;
    }

    Share masked() const {
      // Grouped-query attention may stack the queries of several heads against one head of keys.
      const bool stacked = shape.rows > shape.columns && shape.rows % shape.columns == 0;
      return masked_share({}, mask, stacked ? shape.columns : shape.rows, shape.columns);
    }
  };

  void add(const Candidate& candidate) { candidates_[added_++ % candidates_.size()] = candidate; }

  /// A correction must go to the meters that had the first entry.
  void forget_before(std::uint64_t audience_edition) {
    if (std::exchange(audience_edition_, audience_edition) != audience_edition) candidates_ = {};
  }

  void saw_softmax(std::int64_t elements) {
    const Candidate& newest = candidates_[(added_ - 1) % candidates_.size()];
    for (Candidate& candidate : candidates_) {
      const ProductShape& shape = candidate.shape;
      // An older matrix of this size is more likely a projection than a part of the scores.
      if (shape.batched || &candidate == &newest)
        candidate.softmaxed |= shape.batch * shape.rows * shape.columns == elements;
    }
  }

  /// Hands over each candidate whose scores `product` uses. There are several where scores are a sum of products.
  template <class Confirm>
  void take_used_by(const ProductShape& product, Confirm confirm) {
    for (Candidate& candidate : candidates_) {
      if (!candidate.is_used_by(product)) continue;
      confirm(candidate);
      candidate.shape = {};
    }
  }

 private:
  std::array<Candidate, 4> candidates_ = {};
  std::size_t added_ = 0;
  std::uint64_t audience_edition_ = 0;
};

}  // namespace apex_hooks::tap

// Some ranks, and the collectives between them, on tensors. None of these has a gradient: operators.h adds those.
//
// MPI carries them, by way of the host for a tensor on a GPU. Sums go through NCCL instead once use_nccl() is called.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include <ATen/core/Tensor.h>
#include <mpi.h>

#include <apex_hooks/apex_hooks.h>

#include "parallel/nccl.h"

namespace train {

using Sizes = std::vector<std::int64_t>;

struct Range {
  std::int64_t begin = 0;
  std::int64_t size = 0;

  std::int64_t end() const { return begin + size; }
};

class Group {
 public:
  /// Collective over the job: the ranks that give one `colour` form a group, in the order of their ranks in the job.
  explicit Group(int colour);

  /// Collective. `hooks` must outlive the group; it is told of the waits, as it is of MPI's by ApexHooks::pmpi.
  void use_nccl(apex_hooks::Hooks& hooks);
  void share_nccl(const Group& same_ranks);
  ncclComm* nccl() const { return nccl_->get(); }

  int rank() const { return rank_; }
  int size() const { return size_; }

  /// This rank's part of `total` things. Parts differ by one at most.
  Range part_of(std::int64_t total) const { return part_of(total, rank_); }

  /// In place, on a contiguous tensor. Every rank gets the same bits.
  void sum(const at::Tensor& tensor) const;
  at::Tensor max(const at::Tensor& tensor) const;

  /// Joins each rank's part_of(rows) into a whole matrix.
  at::Tensor gather(const at::Tensor& part, std::int64_t rows) const;

  /// This rank's part of the rows of the sum of `whole`, as floats.
  at::Tensor sum_and_scatter(const at::Tensor& whole) const;

  /// Sends the next `sent[r]` rows to each rank r, and returns the `received[r]` rows from each.
  at::Tensor exchange(const at::Tensor& rows, const Sizes& sent, const Sizes& received) const;

  void send(const at::Tensor& tensor, int to) const;
  at::Tensor receive(at::IntArrayRef sizes, const at::TensorOptions& options, int from) const;

 private:
  Range part_of(std::int64_t total, int rank) const;
  Sizes parts_of(std::int64_t total) const;

  MPI_Comm comm_ = MPI_COMM_NULL;  // freed by MPI_Finalize
  int rank_ = 0;
  int size_ = 1;
  std::optional<Nccl> nccl_;
  apex_hooks::Hooks* hooks_ = nullptr;
};

}  // namespace train

#include "parallel/group.h"

#include <ATen/ATen.h>
#include <boost/numeric/conversion/cast.hpp>

namespace train {
namespace {

at::Tensor on_host(const at::Tensor& tensor) { return tensor.detach().cpu().contiguous(); }

int count(const at::Tensor& tensor) { return boost::numeric_cast<int>(tensor.numel()); }

MPI_Datatype type(const at::Tensor& tensor) {
  switch (tensor.scalar_type()) {
    case at::kFloat:
      return MPI_FLOAT;
    case at::kLong:
      return MPI_INT64_T;
    case at::kBFloat16:
      return MPI_UINT16_T;  // only ever moved
    default:
      TORCH_CHECK(false, "MPI cannot carry ", tensor.scalar_type());
  }
}

/// Runs of matrix rows, as MPI wants them: in elements.
struct Runs {
  Runs(const Sizes& lengths, std::int64_t columns) {
    for (const std::int64_t length : lengths) {
      offsets.push_back(boost::numeric_cast<int>(rows * columns));
      counts.push_back(boost::numeric_cast<int>(length * columns));
      rows += length;
    }
  }
  std::vector<int> counts;
  std::vector<int> offsets;
  std::int64_t rows = 0;
};

}  // namespace

Group::Group(int colour) {
  MPI_Comm_split(MPI_COMM_WORLD, colour, /*key=*/0, &comm_);
  MPI_Comm_rank(comm_, &rank_);
  MPI_Comm_size(comm_, &size_);
}

void Group::use_nccl(apex_hooks::Hooks& hooks) {
  nccl_.emplace(comm_);
  hooks_ = &hooks;
}

void Group::share_nccl(const Group& same_ranks) {
  nccl_ = same_ranks.nccl_;
  hooks_ = same_ranks.hooks_;
}

Range Group::part_of(std::int64_t total, int rank) const {
  const std::int64_t each = total / size_;
  const std::int64_t left_over = total % size_;
  return {rank * each + std::min<std::int64_t>(rank, left_over), rank < left_over ? each + 1 : each};
}

Sizes Group::parts_of(std::int64_t total) const {
  Sizes parts(size_);
  for (int rank = 0; rank < size_; ++rank) parts[rank] = part_of(total, rank).size;
  return parts;
}

void Group::sum(const at::Tensor& tensor) const {
  if (size_ == 1) return;
  if (tensor.is_cuda()) {
    const auto waiting = hooks_->waiting();
    nccl_->sum(tensor);
  } else {
    MPI_Allreduce(MPI_IN_PLACE, tensor.data_ptr(), count(tensor), type(tensor), MPI_SUM, comm_);
  }
}

at::Tensor Group::max(const at::Tensor& tensor) const {
  const at::Tensor most = on_host(tensor).clone();
  MPI_Allreduce(MPI_IN_PLACE, most.data_ptr(), count(most), type(most), MPI_MAX, comm_);
  return most.to(tensor.device());
}

at::Tensor Group::gather(const at::Tensor& part, std::int64_t rows) const {
  const at::Tensor mine = on_host(part);
  const at::Tensor whole = mine.new_empty({rows, mine.size(1)});
  const Runs parts(parts_of(rows), mine.size(1));
  MPI_Allgatherv(mine.data_ptr(), count(mine), type(mine), whole.data_ptr(), parts.counts.data(), parts.offsets.data(),
                 type(mine), comm_);
  return whole.to(part.device());
}

at::Tensor Group::sum_and_scatter(const at::Tensor& whole) const {
  const at::Tensor mine = on_host(whole).to(at::kFloat);
  const at::Tensor part = mine.new_empty({part_of(mine.size(0)).size, mine.size(1)});
  const Runs parts(parts_of(mine.size(0)), mine.size(1));
  MPI_Reduce_scatter(mine.data_ptr(), part.data_ptr(), parts.counts.data(), MPI_FLOAT, MPI_SUM, comm_);
  return part.to(whole.device());
}

at::Tensor Group::exchange(const at::Tensor& rows, const Sizes& sent, const Sizes& received) const {
  if (size_ == 1) return rows;
  const at::Tensor out = on_host(rows);
  const Runs outgoing(sent, out.size(1));
  const Runs incoming(received, out.size(1));
  const at::Tensor in = out.new_empty({incoming.rows, out.size(1)});
  // An empty tensor's address is null, and MPI refuses a call whose two buffers are the same.
  char unused = 0;
  MPI_Alltoallv(out.data_ptr(), outgoing.counts.data(), outgoing.offsets.data(), type(out),
                incoming.rows > 0 ? in.data_ptr() : &unused, incoming.counts.data(), incoming.offsets.data(), type(in),
                comm_);
  return in.to(rows.device());
}

void Group::send(const at::Tensor& tensor, int to) const {
  const at::Tensor out = on_host(tensor);
  MPI_Send(out.data_ptr(), count(out), type(out), to, /*tag=*/0, comm_);
}

at::Tensor Group::receive(at::IntArrayRef sizes, const at::TensorOptions& options, int from) const {
  const at::Tensor in = at::empty(sizes, options.device(at::kCPU));
  MPI_Recv(in.data_ptr(), count(in), type(in), from, /*tag=*/0, comm_, MPI_STATUS_IGNORE);
  return in.to(options.device());
}

}  // namespace train

// Sums go over the job's own communicator and stream: a second communicator could deadlock the job.
#include <algorithm>
#include <stdexcept>
#include <utility>

#include <cuda_runtime_api.h>
#include <fmt/format.h>
#include <nccl.h>

#include <apex_hooks/finding.h>
#include <apex_hooks/nccl.h>

#include "distributed/group.h"

namespace apex_hooks {
namespace {

void check(cudaError_t code) {
  if (code != cudaSuccess) throw std::runtime_error(fmt::format("CUDA: {}", cudaGetErrorString(code)));
}

void check(ncclResult_t code) {
  if (code == ncclSuccess || code == ncclInProgress) return;
  throw std::runtime_error(fmt::format("NCCL: {}", ncclGetErrorString(code)));
}

class OnDevice {
 public:
  explicit OnDevice(int device) {
    check(cudaGetDevice(&previous_));
    check(cudaSetDevice(device));
  }
  ~OnDevice() { cudaSetDevice(previous_); }

 private:
  int previous_ = 0;
};

class NcclGroup final : public Group {
 public:
  NcclGroup(std::unique_ptr<Group> host, ncclComm_t communicator, cudaStream_t stream)
      : host_(std::move(host)), communicator_(communicator), stream_(stream) {}

  bool sum(std::span<std::int64_t> values, double deadline) override {
    int ranks = 0;
    int device = 0;
    check(ncclCommCount(communicator_, &ranks));
    check(ncclCommCuDevice(communicator_, &device));
    if (ranks != size()) {
      throw std::runtime_error(
          fmt::format("use_nccl() was given a communicator of {} ranks, in a job of {}", ranks, size()));
    }
    const OnDevice on_device(device);
    // Pinned, since a copy to ordinary memory would wait for the stream with no deadline. Both buffers are left
    // behind after a time-out: the stream may still use them, and freeing them would wait for it.
    const std::size_t bytes = values.size_bytes();
    void* on_host = nullptr;
    void* on_gpu = nullptr;
    check(cudaMallocHost(&on_host, bytes));
    check(cudaMalloc(&on_gpu, bytes));
    std::ranges::copy(values, static_cast<std::int64_t*>(on_host));
    check(cudaMemcpyAsync(on_gpu, on_host, bytes, cudaMemcpyHostToDevice, stream_));
    check(ncclAllReduce(on_gpu, on_gpu, values.size(), ncclInt64, ncclSum, communicator_, stream_));
    // A non-blocking communicator has put the reduction on the stream only once it is no longer in progress.
    if (!await(deadline, [&] { return !in_progress(); })) return false;
    check(cudaMemcpyAsync(on_host, on_gpu, bytes, cudaMemcpyDeviceToHost, stream_));
    if (!await(deadline, [&] { return !in_progress() && stream_is_idle(); })) return false;
    std::copy_n(static_cast<const std::int64_t*>(on_host), values.size(), values.begin());
    check(cudaFree(on_gpu));
    check(cudaFreeHost(on_host));
    return true;
  }

  std::map<std::string, std::string> versions() const override {
    int code = 0;
    check(ncclGetVersion(&code));
    auto versions = host_->versions();
    versions["nccl"] = fmt::format("{}.{}.{}", code / 10000, code / 100 % 100, code % 100);
    return versions;
  }

  int rank() const override { return host_->rank(); }
  int size() const override { return host_->size(); }
  void send(Channel channel, int to, std::string bytes) override { host_->send(channel, to, std::move(bytes)); }
  std::optional<Message> receive(Channel channel) override { return host_->receive(channel); }
  int in_flight(Channel channel) override { return host_->in_flight(channel); }
  [[noreturn]] void abort() override {
    host_->abort();
    std::_Exit(1);
  }
  Access access() const override { return host_->access(); }
  void before_shutdown(const std::function<void()>& last_call) override { host_->before_shutdown(last_call); }
  int world_size() const override { return host_->world_size(); }

 private:
  bool in_progress() const {
    ncclResult_t state = ncclSuccess;
    check(ncclCommGetAsyncError(communicator_, &state));
    check(state);
    return state == ncclInProgress;
  }

  bool stream_is_idle() const {
    const cudaError_t state = cudaStreamQuery(stream_);
    if (state != cudaErrorNotReady) check(state);
    return state == cudaSuccess;
  }

  std::unique_ptr<Group> host_;
  ncclComm_t communicator_;
  cudaStream_t stream_;
};

}  // namespace

void use_nccl(Layout& layout, ncclComm* communicator, CUstream_st* stream) {
  auto& open = layout.connection.open;
  open = [open_host = open ? open : world_group, communicator, stream](double timeout_seconds) {
    return std::make_unique<NcclGroup>(open_host(timeout_seconds), communicator, stream);
  };
}

}  // namespace apex_hooks

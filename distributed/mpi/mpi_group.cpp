#include <algorithm>
#include <array>
#include <cstdlib>
#include <vector>

#include <apex_hooks/finding.h>
#include <apex_hooks/mpi.h>

#include "distributed/group.h"
#include "distributed/launcher.h"
#include "distributed/mpi/communicator.h"
#include "distributed/mpi/duplicate.h"
#include "distributed/mpi/mailbox.h"
#include "distributed/mpi/roll_call.h"
#include "distributed/mpi/runtime.h"

namespace apex_hooks {
namespace {

Access allowed_access() {
  int level = MPI_THREAD_SINGLE;
  int on_main_thread = 0;
  MPI_Query_thread(&level);
  MPI_Is_thread_main(&on_main_thread);
  if (level == MPI_THREAD_MULTIPLE) return Access::any_thread;
  if (level == MPI_THREAD_SERIALIZED) return Access::none;  // the job asks for it because another thread calls MPI
  if (on_main_thread != 0) return Access::opening_thread;
  throw CheckError(Finding{.what = "attach() was called on a thread that this job's MPI does not allow to call it",
                           .fix = "attach on the thread that started MPI, or start MPI with apex_hooks::init_mpi()"});
}

class MpiGroup final : public Group {
 public:
  MpiGroup(MPI_Comm job, double timeout_seconds) : access_(allowed_access()), rank_(rank_in(job)), size_(size_of(job)) {
    try_closing_all();
    call_the_roll(job, timeout_seconds);
    MPI_Comm own = duplicate(job, *this, timeout_seconds);
    MPI_Comm_set_errhandler(own, MPI_ERRORS_RETURN);
    mailbox_ = std::make_shared<Mailbox>(own);
    *at_finalize_ = [this] {
      if (last_call_) last_call_();
      retire();
    };
    before_mpi_finalize(at_finalize_);
  }

  ~MpiGroup() override { retire(); }

  int rank() const override { return rank_; }
  int size() const override { return size_; }

  bool sum(std::span<std::int64_t> values, double deadline) override {
    sum_buffer_.assign(values.begin(), values.end());  // MPI keeps it if the deadline passes
    MPI_Request request = MPI_REQUEST_NULL;
    check_mpi(MPI_Iallreduce(MPI_IN_PLACE, sum_buffer_.data(), static_cast<int>(sum_buffer_.size()), MPI_INT64_T,
                             MPI_SUM, mailbox().communicator(), &request));
    if (!await(deadline, [&] { return is_done(request); })) return false;
    std::ranges::copy(sum_buffer_, values.begin());
    return true;
  }

  void send(Channel channel, int destination, std::string bytes) override {
    mailbox().send(static_cast<int>(channel), destination, std::move(bytes));
  }
  std::optional<Message> receive(Channel channel) override { return mailbox().receive(static_cast<int>(channel)); }
  int in_flight(Channel channel) override { return mailbox().in_flight(static_cast<int>(channel)); }

  [[noreturn]] void abort() override {
    MPI_Abort(mailbox().communicator(), 1);
    std::_Exit(1);
  }

  Access access() const override { return access_; }
  void before_shutdown(const std::function<void()>& last_call) override { last_call_ = last_call; }
  int world_size() const override { return size_of(MPI_COMM_WORLD); }

  std::map<std::string, std::string> versions() const override {
    std::array<char, MPI_MAX_LIBRARY_VERSION_STRING> text{};
    int length = 0;
    MPI_Get_library_version(text.data(), &length);
    const std::string version = text.data();
    return {{"mpi", version.substr(0, version.find_first_of(",\n"))}};  // the rest names the host that built it
  }

 private:
  Mailbox& mailbox() {
    if (!mailbox_) throw CheckError("MPI has already ended");
    return *mailbox_;
  }

  void retire() {
    if (!mailbox_) return;
    close_later([mailbox = std::move(mailbox_)] {
      try {
        return mailbox->try_close();
      } catch (const std::runtime_error&) {
        return true;  // a broken communicator is left as it is
      }
    });
  }

  Access access_;
  int rank_;
  int size_;
  std::shared_ptr<Mailbox> mailbox_;
  std::vector<std::int64_t> sum_buffer_;
  std::function<void()> last_call_;
  std::shared_ptr<std::function<void()>> at_finalize_ = std::make_shared<std::function<void()>>();
};

}  // namespace

std::unique_ptr<Group> world_group(double timeout_seconds) {
  if (!mpi_is_usable()) {
    if (find_launcher().value_or(Launcher{}).size <= 1) return single_group();
    start_mpi_within(timeout_seconds);
  }
  return std::make_unique<MpiGroup>(MPI_COMM_WORLD, timeout_seconds);
}

Layout layout_of(MPI_Comm job, const std::vector<std::pair<std::string, MPI_Comm>>& axes) {
  std::vector<Layout::Axis> sizes;
  std::vector<int> coordinates;
  for (const auto& [name, communicator] : axes) {
    sizes.emplace_back(name, size_of(communicator));
    coordinates.push_back(rank_in(communicator));
  }
  Layout layout(std::move(sizes));
  layout.connection = {.open = [job](double timeout) { return std::make_unique<MpiGroup>(job, timeout); },
                       .coordinates = std::move(coordinates)};
  return layout;
}

}  // namespace apex_hooks

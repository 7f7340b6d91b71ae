#include "plugin/records/sinks/append_file.h"

#include <cerrno>
#include <fstream>
#include <system_error>
#include <utility>

#include <fcntl.h>
#include <poll.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

namespace apex_hooks {
namespace {

constexpr std::size_t kMostHeld = std::size_t{64} << 20;
constexpr std::size_t kRoomForVital = std::size_t{16} << 20;
constexpr std::size_t kMostKept = std::size_t{1} << 20;  // the memory of a longer backlog is given back

// Keeps jobs that share a file apart, on NFS too. Where the file system has no locks, O_APPEND has to do.
class FileLock {
 public:
  explicit FileLock(int descriptor) : descriptor_(descriptor) { flock(descriptor_, LOCK_EX); }
  ~FileLock() { flock(descriptor_, LOCK_UN); }
  FileLock(const FileLock&) = delete;
  FileLock& operator=(const FileLock&) = delete;

 private:
  int descriptor_;
};

}  // namespace

int write_all(int descriptor, std::string_view& bytes) {
  while (!bytes.empty()) {
    const ssize_t written = write(descriptor, bytes.data(), bytes.size());
    if (written >= 0) {
      bytes.remove_prefix(written);
    } else if (errno == EAGAIN) {
      pollfd writable{.fd = descriptor, .events = POLLOUT};
      poll(&writable, 1, -1);
    } else if (errno != EINTR) {
      return errno;
    }
  }
  return 0;
}

AppendFile::AppendFile(const std::string& path, Format format)
    : name_(path), path_(std::filesystem::absolute(path)), format_(format) {
  open();
}

AppendFile::~AppendFile() { close(descriptor_); }

void AppendFile::add(std::string_view record, bool vital) {
  if (held_.size() < kMostHeld - (vital ? 0 : kRoomForVital)) held_ += record;
}

void AppendFile::add_header(std::string_view record) {
  header_ = record;
  add(record, true);
}

void AppendFile::flush() {
  if (held_.empty()) return;
  struct stat status{};
  const bool removed = fstat(descriptor_, &status) != 0 || (S_ISREG(status.st_mode) && status.st_nlink == 0);
  if (removed) {
    open();
    if (!held_.starts_with(header_)) held_.insert(0, header_);
  }
  append();
  if (held_.capacity() > kMostKept) held_.shrink_to_fit();
  if (removed) throw std::runtime_error(name_ + " was removed, and has been started again");
}

void AppendFile::open() {
  // O_NONBLOCK: a named pipe that nobody reads is refused, and does not hang the start-up.
  const int opened = ::open(path_.c_str(), O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC | O_NONBLOCK, 0666);
  if (opened < 0) fail(errno);
  // A job started with stdout closed would otherwise print into this file.
  const int above_stderr = fcntl(opened, F_DUPFD_CLOEXEC, STDERR_FILENO + 1);
  const int error = errno;
  close(opened);
  if (above_stderr < 0) fail(error);
  if (descriptor_ >= 0) close(descriptor_);
  descriptor_ = above_stderr;
  end_ = 0;
}

void AppendFile::append() {
  const FileLock lock(descriptor_);
  const off_t size = lseek(descriptor_, 0, SEEK_END);
  if (format_ == Format::lines && size > 0 && size != end_ && ends_mid_line(size)) held_.insert(0, 1, '\n');

  std::string_view rest = held_;
  const int error = write_all(descriptor_, rest);
  auto written = static_cast<off_t>(held_.size() - rest.size());
  if (error != 0 && written > 0 && lseek(descriptor_, 0, SEEK_END) == size + written) {
    // The write was cut short: take back what may be a part of a record.
    const auto whole = static_cast<off_t>(format_ == Format::lines ? held_.rfind('\n', written - 1) + 1 : 0);
    if (ftruncate(descriptor_, size + whole) == 0) written = whole;
  }
  held_.erase(0, written);
  end_ = size + written;
  if (error != 0) fail(error);
}

bool AppendFile::ends_mid_line(off_t size) const {
  char last = '\n';
  std::ifstream(path_, std::ios::binary).seekg(size - 1).get(last);
  return last != '\n';
}

void AppendFile::fail(int error) const { throw std::system_error(error, std::generic_category(), name_); }

}  // namespace apex_hooks

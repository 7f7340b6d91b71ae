// A file that grows by whole records, whatever happens to the disk.
#pragma once

#include <filesystem>
#include <string>
#include <string_view>

#include <sys/types.h>

namespace apex_hooks {

/// Takes what it writes off the front of `bytes`. Returns 0 once all is written, or else errno.
int write_all(int descriptor, std::string_view& bytes);

/// Errors are std::system_error, naming the path.
class AppendFile {
 public:
  enum class Format { lines, binary };

  /// Creates the file if need be, but not its folder.
  AppendFile(const std::string& path, Format format);
  ~AppendFile();
  AppendFile(const AppendFile&) = delete;
  AppendFile& operator=(const AppendFile&) = delete;

  /// Holds one record until flush(). While the file cannot be written, those that are not `vital` are the first to go.
  void add(std::string_view record, bool vital);

  /// Adds a record that a reader cannot do without. If the file is removed, the new one starts with it again.
  void add_header(std::string_view record);

  /// If this throws, what was held is still held, and the next call tries again.
  void flush();

 private:
  void open();
  void append();
  bool ends_mid_line(off_t size) const;
  [[noreturn]] void fail(int error) const;

  std::string name_;
  std::filesystem::path path_;  // absolute: the job may change its working directory
  Format format_;
  int descriptor_ = -1;
  off_t end_ = 0;  // the file's size after our last write
  std::string header_;
  std::string held_;
};

}  // namespace apex_hooks

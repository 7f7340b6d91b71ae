// The ranks of a job, as a transport. A single process is a group of one.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>

namespace apex_hooks {

/// Messages keep their order between two ranks on one channel.
enum class Channel { startup, steps, links };

struct Message {
  int source = 0;
  std::string bytes;
};

/// What the transport's owner allows once start-up is over.
enum class Access { any_thread, opening_thread, none };

class Group {
 public:
  virtual ~Group() = default;

  virtual int rank() const = 0;
  virtual int size() const = 0;

  /// Collective: adds `values` over all ranks. False if `deadline` passes first, after which only abort() is left.
  virtual bool sum(std::span<std::int64_t> values, double deadline) = 0;

  // These three never wait.
  virtual void send(Channel channel, int destination, std::string bytes) = 0;
  virtual std::optional<Message> receive(Channel channel) = 0;
  /// How many of this rank's messages their receivers have not yet taken.
  virtual int in_flight(Channel channel) = 0;

  /// Ends every rank of the job. Only for a start-up that cannot stop cleanly.
  [[noreturn]] virtual void abort() = 0;

  /// Polls `done` until it is true, or returns false at `deadline`.
  bool await(double deadline, const std::function<bool()>& done);

  virtual Access access() const { return Access::any_thread; }

  /// Runs `last_call` if the transport is shut down while this group lives.
  virtual void before_shutdown(const std::function<void()>& /*last_call*/) {}

  /// The size of the transport's whole world, of which this group may be a part.
  virtual int world_size() const { return size(); }

  /// Of the libraries that carry it.
  virtual std::map<std::string, std::string> versions() const { return {}; }

 protected:
  /// Gives way between two polls, the more the longer the wait has been.
  virtual void idle(double seconds_waited);
};

std::unique_ptr<Group> single_group();

/// All the ranks of the launcher: on the job's MPI if that is up, on one started here if it is not.
/// Without a launcher, a group of one.
std::unique_ptr<Group> world_group(double timeout_seconds);

/// Whether all the ranks of a running MPI come here in time. All that do get the same answer, and none is stopped.
bool whole_world_comes(double timeout_seconds);

/// Starts MPI for calls from any thread, and ends it at exit.
void start_mpi(int* argc, char*** argv);

}  // namespace apex_hooks

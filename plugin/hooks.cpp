// The public handle. It adds to a session what a process's life needs: unwinding, exit() and fork().
#include <atomic>
#include <cstdlib>
#include <exception>
#include <mutex>
#include <vector>

#include <pthread.h>

#include <apex_hooks/apex_hooks.h>

#include "plugin/session.h"

namespace apex_hooks {
namespace {

// The sessions of this process. The child of a fork starts with none: it has neither their threads nor their MPI.
class LiveSessions {
 public:
  // The first call comes before MPI is started here, so that an MPI of ours ends, and drains, before leave_all().
  static LiveSessions& get() {
    static const int registered = [] {
      instance = new LiveSessions;  // never destroyed: it is used at exit
      pthread_atfork(nullptr, nullptr, [] {
        instance = new LiveSessions;
        ++generation;
      });
      return std::atexit([] { instance.load()->leave_all(); });
    }();
    std::ignore = registered;
    return *instance;
  }

  static inline std::atomic<int> generation = 0;

  void add(const std::shared_ptr<Session>& session) {
    const std::scoped_lock lock(mutex_);
    std::erase_if(sessions_, [](const auto& weak) { return weak.expired(); });
    sessions_.push_back(session);
  }

 private:
  void leave_all() {
    const std::scoped_lock lock(mutex_);
    for (const auto& weak : sessions_) {
      if (const auto session = weak.lock()) session->leave();
    }
  }

  static inline std::atomic<LiveSessions*> instance = nullptr;
  std::mutex mutex_;
  std::vector<std::weak_ptr<Session>> sessions_;
};

bool is_inherited(const Session& session) { return session.generation != LiveSessions::generation; }

Session* usable(const std::shared_ptr<Session>& session) {
  return session && !is_inherited(*session) ? session.get() : nullptr;
}

Span open_span(const std::shared_ptr<Session>& session, StepClock::Kind kind, std::string_view name) {
  return usable(session) != nullptr ? Span(session, session->run().open(kind, name)) : Span();
}

}  // namespace

Span& Span::operator=(Span&& other) noexcept {
  const Span ended(std::exchange(session_, std::exchange(other.session_, {})), std::exchange(label_, other.label_));
  return *this;
}

Span::~Span() {
  if (const auto session = session_.lock(); usable(session) != nullptr) session->run().close(label_);
}

Hooks::Hooks(std::shared_ptr<Session> session) : session_(std::move(session)), exceptions_(std::uncaught_exceptions()) {
  if (!session_) return;
  session_->generation = LiveSessions::generation;
  LiveSessions::get().add(session_);
}

Hooks& Hooks::operator=(Hooks&& other) noexcept {
  Hooks ended(std::move(other));
  std::swap(session_, ended.session_);
  std::swap(exceptions_, ended.exceptions_);
  return *this;
}

Hooks::~Hooks() {
  if (!session_) return;
  if (is_inherited(*session_)) {
    // Never released: destroying it would join threads that this process does not have.
    alignas(Hooks) std::byte forgotten[sizeof session_];
    new (forgotten) std::shared_ptr<Session>(std::move(session_));
  } else if (std::uncaught_exceptions() > exceptions_) {
    session_->leave();
  } else {
    session_->finish();
  }
}

Shapes Hooks::verify_shapes(const Dims& dims, const Probe& probe) {
  return usable(session_) != nullptr ? session_->verify_shapes(dims, probe) : Shapes();
}

void Hooks::verify_batch(const at::Tensor& batch) {
  if (Session* session = usable(session_)) session->verify_batch(batch);
}

void Hooks::rebind(const Model& model) {
  if (Session* session = usable(session_)) session->rebind(model);
}

[[gnu::hot]] void Hooks::step(const Step& step) {
  if (Session* session = usable(session_)) session->step(step);
}

void Hooks::log(std::string_view name, double value) {
  if (Session* session = usable(session_)) session->run().log(name, value);
}

void Hooks::missed(std::string_view what) {
  if (Session* session = usable(session_)) session->run().missed(what);
}

void Hooks::expect(const std::string& name, const at::Tensor& tensor, std::string_view pattern, TensorKind kind) {
  if (Session* session = usable(session_)) session->expect(name, tensor, pattern, kind);
}

Span Hooks::pause(std::string_view name) { return open_span(session_, StepClock::Kind::pause, name); }

Span Hooks::phase(std::string_view name) { return open_span(session_, StepClock::Kind::phase, name); }

Span Hooks::waiting() { return open_span(session_, StepClock::Kind::waiting, {}); }

ParameterCounts Hooks::parameters() const { return session_ ? session_->parameters() : ParameterCounts{}; }

void Hooks::finish() {
  if (Session* session = usable(session_)) session->finish();
}

void Hooks::finish_within(double seconds) {
  if (Session* session = usable(session_)) session->end(seconds);
}

Hooks attach(const Model& model, const Options& options, const Layout& layout) {
  if (!options.enabled) return {};
  LiveSessions::get();
  return Hooks(std::make_shared<Session>(model, options, layout));
}

void init_mpi(int& argc, char**& argv) {
  LiveSessions::get();
  start_mpi(&argc, &argv);
}

}  // namespace apex_hooks

#pragma once

#include <cstdint>
#include <memory>
#include <stop_token>
#include <string>
#include <string_view>
#include <type_traits>
#include <typeinfo>
#include <utility>

#include <paddock/agent/model.hpp>
#include <paddock/core/error.hpp>
#include <paddock/core/usage.hpp>

namespace paddock {

class Session;
class ToolContext;
struct TraceOptions;

namespace detail {

/// A reference to one of the application's objects, together with its type.
class ContextRef {
 public:
  ContextRef() = default;
  template <class T>
    requires(!std::is_same_v<std::remove_const_t<T>, ContextRef>)
  explicit ContextRef(T& object) : object_(std::addressof(object)), type_(&typeid(T)), writable_(!std::is_const_v<T>) {}

  [[nodiscard]] bool holds(const std::type_info& type, bool writable) const {
    return type_ != nullptr && *type_ == type && (writable_ || !writable);
  }

  template <class T>
  [[nodiscard]] T& get() const {
    if (!holds(typeid(T), !std::is_const_v<T>)) {
      throw UserError("the run was given no context of the type that is asked for. Pass one to Runner::run");
    }
    return *static_cast<T*>(const_cast<void*>(object_));
  }

 private:
  const void* object_ = nullptr;
  const std::type_info* type_ = nullptr;
  bool writable_ = false;
};

enum class ToolEventKind : std::uint8_t { progress, command_output };

/// What a run offers to the code that it calls.
class RunServices {
 public:
  virtual ~RunServices() = default;
  [[nodiscard]] virtual const ContextRef& context() const = 0;
  [[nodiscard]] virtual std::string_view run_id() const = 0;
  [[nodiscard]] virtual std::string_view agent() const = 0;
  [[nodiscard]] virtual std::string conversation_key() const = 0;
  [[nodiscard]] virtual Usage usage() const = 0;
  [[nodiscard]] virtual Session& sandbox() = 0;
  [[nodiscard]] virtual bool owns_sandbox() const = 0;
  [[nodiscard]] virtual const AnyModel& model() const = 0;
  [[nodiscard]] virtual const ModelSettings& settings() const = 0;
  [[nodiscard]] virtual const TraceOptions& tracing() const = 0;
  virtual ModelResponse ask(const ModelRequest& request) = 0;
  virtual void warn(std::string message) = 0;
  virtual void report(ToolEventKind kind, std::string_view call_id, std::string_view text) = 0;
  virtual void keep_output(ToolContext& /*call*/, std::string_view /*text*/) {}
  /// Returns the text that the run first had for this part of its prompt, which is `text` the first time. It is saved
  /// with the run, so that the prompt stays cacheable across resumes.
  [[nodiscard]] virtual std::string first_text(std::string_view /*part*/, std::string text) { return text; }
};

}  // namespace detail

/// The run, as a callback sees it. It is valid until the callback returns.
class RunContext {
 public:
  RunContext(detail::RunServices& run, std::stop_token stop) : run_(&run), stop_(std::move(stop)) {}

  /// The object that was given to `Runner::run`. Throws UserError if it is not a `T`.
  template <class T>
  [[nodiscard]] T& get() const {
    return run_->context().get<T>();
  }

  [[nodiscard]] std::string_view run_id() const { return run_->run_id(); }
  [[nodiscard]] std::string_view agent() const { return run_->agent(); }
  [[nodiscard]] Usage usage() const { return run_->usage(); }

  /// Returns the id that links this run to others. It is the first of these that is set: the server's conversation id,
  /// the store's conversation id, the group id and the run's id.
  [[nodiscard]] std::string conversation_key() const { return run_->conversation_key(); }

  /// Triggered when the work should end: the run is cancelled, or a time-out has passed.
  [[nodiscard]] const std::stop_token& stop() const { return stop_; }

  /// The run's sandbox, started if need be. Throws UserError if the runner has no backend.
  [[nodiscard]] Session& sandbox() const { return run_->sandbox(); }

  /// Whether the sandbox ends with this run. If not, it belongs to the caller.
  [[nodiscard]] bool owns_sandbox() const { return run_->owns_sandbox(); }

  /// The active agent's model. Prefer `ask` while the run lasts.
  [[nodiscard]] const AnyModel& model() const { return run_->model(); }

  /// The active agent's settings, with the run's overrides applied.
  [[nodiscard]] const ModelSettings& settings() const { return run_->settings(); }
  [[nodiscard]] const TraceOptions& tracing() const { return run_->tracing(); }

  /// Makes an extra model call. It is traced, cancelled with the run, and counted in the run's usage and budget.
  [[nodiscard]] ModelResponse ask(const ModelRequest& request) const { return run_->ask(request); }

  /// Reports a problem that does not stop the run. The caller gets it as an event and in the result.
  void warn(std::string message) const { run_->warn(std::move(message)); }

  [[nodiscard]] detail::RunServices& services() const { return *run_; }

 private:
  detail::RunServices* run_;
  std::stop_token stop_;
};

/// The run, as one tool call sees it.
class ToolContext : public RunContext {
 public:
  ToolContext(detail::RunServices& run, std::stop_token stop, const ToolCall& call, std::string key = {})
      : RunContext(run, std::move(stop)), call_(&call), key_(std::move(key)) {}
  ToolContext(const ToolContext&) = delete;
  ToolContext& operator=(const ToolContext&) = delete;

  [[nodiscard]] const ToolCall& call() const { return *call_; }

  /// A key that is unique to this call, and stays the same each time that the call is tried, in any process. If you
  /// pass it to a service that drops repeated requests, the tool's effect can be `Effect::idempotent`.
  [[nodiscard]] const std::string& idempotency_key() const { return key_; }

  /// Sends a ToolProgress event to whoever watches the run. The model does not see it.
  void progress(std::string_view text) const { services().report(detail::ToolEventKind::progress, call_->id, text); }

  /// Sends a CommandOutput event.
  void command_output(std::string_view text) const {
    services().report(detail::ToolEventKind::command_output, call_->id, text);
  }

  /// Sets the text that the model gets if a cancellation, a time-out or a crash interrupts the call. It replaces any
  /// earlier text. It may write to the run's store, so call it rarely, and only once the work has proved slow.
  void output_so_far(std::string_view text) { services().keep_output(*this, text); }

 private:
  const ToolCall* call_;
  std::string key_;
};

}  // namespace paddock

#pragma once

#include <paddock/models/replay.hpp>

#include <exception>
#include <mutex>
#include <optional>
#include <string>
#include <system_error>
#include <utility>

#include <paddock/core/stop.hpp>
#include <paddock/core/text.hpp>
#include <paddock/detail/core/ascii.hpp>
#include <paddock/detail/models/deltas.hpp>
#include <paddock/detail/models/replay/player.hpp>
#include <paddock/detail/models/replay/recorder.hpp>
#include <paddock/sandbox/error.hpp>

namespace paddock {

struct RecordingModel::State {
  State(AnyModel wrapped, const std::filesystem::path& file, const ReplayOptions& options)
      : model(std::move(wrapped)), recorder(file, model.traits(), options) {}
  State(const State&) = delete;
  State& operator=(const State&) = delete;
  ~State() {
    if (std::uncaught_exceptions() <= exceptions) detail::ignoring_errors([&] { recorder.save_if_successful(); });
  }

  const int exceptions = std::uncaught_exceptions();
  AnyModel model;
  std::mutex mutex;  // guards the recorder
  detail::replay::Recorder recorder;
};

PADDOCK_INLINE RecordingModel::RecordingModel(AnyModel model, const std::filesystem::path& file,
                                              const ReplayOptions& options)
    : state_(std::make_shared<State>(std::move(model), file, options)) {}

PADDOCK_INLINE ModelResponse RecordingModel::respond(const ModelRequest& request) const {
  detail::replay::Outcome outcome;
  try {
    outcome = state_->model.respond(request);
  } catch (...) {
    const auto failure = detail::replay::current_failure();
    const std::scoped_lock lock(state_->mutex);
    failure ? state_->recorder.add(request, *failure, traits()) : state_->recorder.note_failure();
    throw;
  }
  const std::scoped_lock lock(state_->mutex);
  state_->recorder.add(request, outcome, traits());
  return std::get<ModelResponse>(std::move(outcome));
}

PADDOCK_INLINE ModelTraits RecordingModel::traits() const { return state_->model.traits(); }

PADDOCK_INLINE void RecordingModel::save() const {
  const std::scoped_lock lock(state_->mutex);
  state_->recorder.save();
}

struct ReplayModel::State {
  State(const std::filesystem::path& file, const ReplayOptions& options) : player(file, options) {}

  std::mutex mutex;  // guards the player, apart from its name
  detail::replay::Player player;
};

PADDOCK_INLINE ReplayModel::ReplayModel(const std::filesystem::path& file, const ReplayOptions& options)
    : state_(std::make_shared<State>(file, options)) {}

PADDOCK_INLINE ModelResponse ReplayModel::respond(const ModelRequest& request) const {
  detail::throw_if_stopped(request.stop);
  std::unique_lock lock(state_->mutex);
  detail::replay::Outcome outcome = state_->player.play(request);
  lock.unlock();

  if (detail::replay::is_cancelled(outcome) && request.stop.stop_possible()) {
    detail::sleep_or_throw(limits::replay_cancel_time, request.stop);
    throw ReplayMismatchError("the request was cancelled in " + state_->player.name() + ", but not in this run",
                              {0, "the whole request", "a cancelled request", "a request that goes on"});
  }
  if (const auto* failure = std::get_if<detail::replay::Failure>(&outcome)) detail::replay::throw_failure(*failure);
  ModelResponse response = std::get<ModelResponse>(std::move(outcome));
  if (request.stream && request.on_event) {
    for (const Item& item : response.items) detail::replay_deltas(item, request.on_event);
  }
  return response;
}

PADDOCK_INLINE ModelTraits ReplayModel::traits() const {
  const std::scoped_lock lock(state_->mutex);
  return state_->player.traits();
}

PADDOCK_INLINE std::size_t ReplayModel::remaining() const {
  const std::scoped_lock lock(state_->mutex);
  return state_->player.awaited().size();
}

PADDOCK_INLINE void ReplayModel::check_all_used() const {
  const std::scoped_lock lock(state_->mutex);
  state_->player.check_all_used();
}

PADDOCK_INLINE RecordOrReplay::RecordOrReplay(const std::filesystem::path& file,
                                              const std::function<AnyModel()>& make_model, const ReplayOptions& options)
    : model_(choose(file, make_model, options)) {}

PADDOCK_INLINE RecordOrReplay::Either RecordOrReplay::choose(const std::filesystem::path& file,
                                                             const std::function<AnyModel()>& make_model,
                                                             const ReplayOptions& options) {
  const std::string mode = detail::ascii::variable("PADDOCK_RECORD");
  if (!mode.empty() && mode != "always" && mode != "never") {
    throw UserError(
        detail::concat({"PADDOCK_RECORD is '", printable(mode), "'. Set it to always or never, or unset it"}));
  }
  std::error_code unreadable;  // then the replay says why
  const bool is_absent = !std::filesystem::exists(file, unreadable) && !unreadable;
  if (mode == "never" || (mode.empty() && !is_absent)) return ReplayModel(file, options);

  (void)detail::replay::Normalizer(options);  // so that a bad pattern is refused before any tokens are spent
  RecordingModel recording(make_model(), file, options);
  recording.state_->recorder.wait_for_first_reply();
  return recording;
}

PADDOCK_INLINE ModelResponse RecordOrReplay::respond(const ModelRequest& request) const {
  return std::visit([&](const auto& model) { return model.respond(request); }, model_);
}

PADDOCK_INLINE ModelTraits RecordOrReplay::traits() const {
  return std::visit([](const auto& model) { return model.traits(); }, model_);
}

PADDOCK_INLINE void RecordOrReplay::finish() const {
  is_recording() ? std::get<RecordingModel>(model_).save() : std::get<ReplayModel>(model_).check_all_used();
}

}  // namespace paddock

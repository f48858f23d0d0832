#pragma once

#include <cstddef>
#include <filesystem>
#include <functional>
#include <memory>
#include <variant>

#include <paddock/agent/model.hpp>
#include <paddock/core/config.hpp>
#include <paddock/models/replay_error.hpp>
#include <paddock/models/replay_options.hpp>

namespace paddock {

/// Asks another model, and writes each exchange to a file that a ReplayModel can play. Copies share the recording, and
/// any thread may use them.
///
/// A new file is whole after each exchange. If the file exists, the exchanges go to `FILE.new` instead. That replaces
/// the file when the last copy is destroyed, unless a request has failed or an exception is propagating.
class RecordingModel {
 public:
  /// Creates the file's folder. Throws RecordingError if it cannot write there.
  PADDOCK_INLINE RecordingModel(AnyModel model, const std::filesystem::path& file, const ReplayOptions& options = {});

  /// Throws what the model throws, or RecordingError if the exchange cannot be written.
  [[nodiscard]] PADDOCK_INLINE ModelResponse respond(const ModelRequest& request) const;
  [[nodiscard]] PADDOCK_INLINE ModelTraits traits() const;

  /// Makes the exchanges so far the file's content, even if a request has failed. Throws RecordingError.
  PADDOCK_INLINE void save() const;

 private:
  friend class RecordOrReplay;

  struct State;
  std::shared_ptr<State> state_;
};

/// Answers from a recording, with no server. Each exchange answers one request that matches it, in any order. Copies
/// share what has been used, and any thread may use them.
class ReplayModel {
 public:
  /// Reads the whole file. Throws RecordingError if it cannot, and UserError for a bad option.
  PADDOCK_INLINE explicit ReplayModel(const std::filesystem::path& file, const ReplayOptions& options = {});

  /// Throws the recorded error, if there is one, or ReplayMismatchError if no unused exchange matches.
  [[nodiscard]] PADDOCK_INLINE ModelResponse respond(const ModelRequest& request) const;
  /// Those of the model that was recorded.
  [[nodiscard]] PADDOCK_INLINE ModelTraits traits() const;

  /// How many exchanges are still unused. Requests that were cancelled do not count.
  [[nodiscard]] PADDOCK_INLINE std::size_t remaining() const;
  /// Throws ReplayMismatchError if an exchange is unused, or if any request did not match.
  PADDOCK_INLINE void check_all_used() const;

 private:
  struct State;
  std::shared_ptr<State> state_;
};

/// Records if the file is absent, and replays it otherwise. The variable PADDOCK_RECORD, if it is `always` or `never`,
/// overrides that.
class RecordOrReplay {
 public:
  /// `make_model` is called only to record, so a replay needs no key.
  PADDOCK_INLINE RecordOrReplay(const std::filesystem::path& file, const std::function<AnyModel()>& make_model,
                                const ReplayOptions& options = {});

  [[nodiscard]] PADDOCK_INLINE ModelResponse respond(const ModelRequest& request) const;
  [[nodiscard]] PADDOCK_INLINE ModelTraits traits() const;

  [[nodiscard]] bool is_recording() const { return std::holds_alternative<RecordingModel>(model_); }

  /// Call it at the end of the test. It is `RecordingModel::save` or `ReplayModel::check_all_used`.
  PADDOCK_INLINE void finish() const;

 private:
  using Either = std::variant<RecordingModel, ReplayModel>;

  static PADDOCK_INLINE Either choose(const std::filesystem::path& file, const std::function<AnyModel()>& make_model,
                                      const ReplayOptions& options);

  Either model_;
};

}  // namespace paddock

#ifndef PADDOCK_COMPILED
#include <paddock/detail/models/replay/replay.ipp>
#endif

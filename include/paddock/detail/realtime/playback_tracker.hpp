#pragma once

#include <algorithm>
#include <chrono>
#include <cstddef>
#include <deque>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <paddock/realtime/options.hpp>

namespace paddock::detail::realtime {

using Clock = std::chrono::steady_clock;

/// Tracks how much of the agent's audio has been received, read by the application, and played. It stores no audio.
class PlaybackTracker {
 public:
  /// An item that will not be heard to its end.
  struct Cut {
    std::string id;
    std::size_t played;
    std::size_t received;
  };

  PlaybackTracker(AudioFormat format, Playback playback) : format_(format), playback_(playback) {}

  void receive(std::string_view id, std::size_t bytes) {
    Speech* speech = find(id);
    if (speech == nullptr) speech = &speeches_.emplace_back(Speech{.id = std::string(id)});
    speech->received += bytes;
  }

  /// Marks all items so far as fully received.
  void complete() {
    for (auto speech = speeches_.rbegin(); speech != speeches_.rend() && !speech->complete; ++speech) {
      speech->complete = true;
    }
  }

  /// Records that the application has read `bytes` more of an item.
  void deliver(std::string_view id, std::size_t bytes, Clock::time_point now) {
    while (!speeches_.empty() && heard(speeches_.front(), now)) speeches_.pop_front();
    Speech* speech = find(id);
    if (speech == nullptr) return;
    speech->delivered += bytes;
    speech->ends = ends_ = std::max(ends_, now) + Clock::duration(millisecond.count() * as_count(bytes) / rate());
  }

  void report(std::string_view id, std::size_t bytes) {
    if (Speech* speech = find(id)) speech->reported += std::min(bytes, speech->delivered - speech->reported);
  }

  [[nodiscard]] bool playing(std::string_view id, Clock::time_point now) {
    const Speech* speech = find(id);
    return speech != nullptr && !heard(*speech, now);
  }

  /// Stops playback, and returns the items that were not played to their end.
  [[nodiscard]] std::vector<Cut> stop(Clock::time_point now) {
    std::vector<Cut> cuts;
    for (const Speech& speech : std::exchange(speeches_, {})) {
      if (!heard(speech, now)) cuts.push_back({speech.id, played(speech, now), speech.received});
    }
    ends_ = now;
    return cuts;
  }

 private:
  struct Speech {
    std::string id{};
    std::size_t received = 0;
    std::size_t delivered = 0;
    std::size_t reported = 0;
    Clock::time_point ends{};  ///< When the delivered audio will finish playing.
    bool complete = false;
  };

  static constexpr Clock::duration millisecond = Duration(1);
  static constexpr Clock::rep as_count(std::size_t bytes) { return static_cast<Clock::rep>(bytes); }
  [[nodiscard]] Clock::rep rate() const { return as_count(audio_bytes(format_, Duration(1))); }

  Speech* find(std::string_view id) {
    const auto found = std::ranges::find(speeches_.rbegin(), speeches_.rend(), id, &Speech::id);
    return found == speeches_.rend() ? nullptr : &*found;
  }

  [[nodiscard]] std::size_t played(const Speech& speech, Clock::time_point now) const {
    if (playback_ == Playback::reported) return speech.reported;
    const auto ahead = static_cast<std::size_t>(std::max(speech.ends - now, Clock::duration()) * rate() / millisecond);
    return speech.delivered - std::min(ahead, speech.delivered);
  }

  [[nodiscard]] bool heard(const Speech& speech, Clock::time_point now) const {
    return speech.complete && played(speech, now) == speech.received;
  }

  AudioFormat format_;
  Playback playback_;
  std::deque<Speech> speeches_;
  Clock::time_point ends_{};
};

}  // namespace paddock::detail::realtime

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

/// Follows the agent's audio from the server, through the application, to the ear. It holds counts, and no audio.
class Playhead {
 public:
  /// An item that will not be heard to its end.
  struct Cut {
    std::string id;
    std::size_t played;
    std::size_t received;
  };

  Playhead(AudioFormat format, Playback playback) : format_(format), playback_(playback) {}

  void receive(std::string_view id, std::size_t bytes) {
    Speech* speech = find(id);
    if (speech == nullptr) speech = &speeches_.emplace_back(Speech{.id = std::string(id)});
    speech->received += bytes;
  }

  /// The server will send no more of what it has begun.
  void complete() {
    for (auto speech = speeches_.rbegin(); speech != speeches_.rend() && !speech->complete; ++speech) {
      speech->complete = true;
    }
  }

  /// The application has read so much more.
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

  /// Playing ends here.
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
    Clock::time_point ends{};  ///< When what was delivered will have played.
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

#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <stop_token>
#include <string>
#include <vector>

#include <paddock/realtime/audio.hpp>
#include <paddock/run/limits.hpp>
#include <paddock/run/options.hpp>

namespace paddock {

/// How the end of the user's turn is detected. The server chooses the values that are unset.
struct TurnDetection {
  enum class By : std::uint8_t {
    meaning,  ///< A model judges whether the user has finished.
    silence,
    caller,  ///< The application calls `RealtimeSession::commit_audio`.
  };
  enum class Eagerness : std::uint8_t { low, medium, high };

  By by = By::meaning;
  bool interrupts = true;  ///< Whether the user's speech stops the agent's.
  bool replies = true;     ///< Whether the agent replies to each turn, or waits for `request_reply`.

  std::optional<Eagerness> eagerness{};  ///< Only for `By::meaning`.

  // These are only for `By::silence`.
  std::optional<double> threshold{};  ///< The loudness that counts as speech, from 0 to 1.
  std::optional<Duration> prefix_padding_time{};
  std::optional<Duration> silence_time{};
  std::optional<Duration> idle_timeout{};  ///< The agent speaks again after this much silence.
};

/// How the user's speech becomes text, for events and history. The agent hears the audio itself.
struct Transcription {
  std::string model = "gpt-4o-mini-transcribe";  ///< Empty for no transcripts.
  std::string language{};
  std::string prompt{};
};

enum class NoiseReduction : std::uint8_t { none, near_field, far_field };

/// How a session knows what the user has heard.
enum class Playback : std::uint8_t {
  clock,     ///< Assumes that audio plays in real time, from when it is read or when earlier audio ends.
  reported,  ///< The application calls `RealtimeSession::played`.
};

struct RealtimeOptions {
  std::string voice{};  ///< Used if the first agent names no voice.
  std::optional<double> speed{};
  bool text_only = false;  ///< The agent writes, and does not speak.
  AudioFormat input_format = AudioFormat::pcm16;
  AudioFormat output_format = AudioFormat::pcm16;
  TurnDetection turns{};
  Transcription transcription{};
  NoiseReduction noise_reduction = NoiseReduction::none;
  Playback playback = Playback::clock;

  std::vector<Item> history{};  ///< What was said before, in an earlier session or run.
  /// The most consecutive replies after tool results or guardrails. The agent then waits for the user.
  int max_turns = limits::turns;
  Budget budget{};
  std::stop_token stop{};

  Hooks hooks{};
  std::vector<OutputGuardrail<>> output_guardrails{};
  /// Output guardrails check a reply each time it grows by this many bytes, and again when it is complete.
  std::size_t guardrail_step_bytes = 100;
  std::vector<ToolGuardrail> tool_guardrails{};
  /// For `RunContext::ask` and agents used as tools. By default, the same server's Responses API.
  std::optional<AnyModel> text_model{};
  TraceOptions tracing{};
};

}  // namespace paddock

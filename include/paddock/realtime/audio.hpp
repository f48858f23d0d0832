#pragma once

#include <cstddef>
#include <cstdint>

#include <paddock/core/stop.hpp>

namespace paddock {

/// All formats are mono and have no header.
enum class AudioFormat : std::uint8_t {
  pcm16,  ///< Signed 16-bit little-endian samples at 24 kHz.
  pcmu,   ///< G.711 μ-law at 8 kHz.
  pcma,   ///< G.711 A-law at 8 kHz.
};

[[nodiscard]] constexpr std::size_t audio_bytes(AudioFormat format, Duration time) {
  return static_cast<std::size_t>(time.count()) * (format == AudioFormat::pcm16 ? 48 : 8);
}

/// Returns the playing time of `bytes` of audio, rounded down.
[[nodiscard]] constexpr Duration audio_duration(AudioFormat format, std::size_t bytes) {
  return Duration(bytes / audio_bytes(format, Duration(1)));
}

}  // namespace paddock

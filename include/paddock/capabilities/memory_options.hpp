#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <stop_token>
#include <string>

#include <paddock/agent/model_settings.hpp>
#include <paddock/core/error.hpp>
#include <paddock/core/usage.hpp>
#include <paddock/tracing/recorder.hpp>

namespace paddock {

/// What an agent does with memory. Combine them with `|`.
enum class MemoryMode : std::uint8_t {
  read = 1U << 0U,      ///< Gets the summary, and searches the rest. Needs Shell.
  update = 1U << 1U,    ///< Corrects MEMORY.md as it works. Needs `read` and Filesystem.
  generate = 1U << 2U,  ///< Its runs are recorded, and lessons are drawn from them.
  all = read | update | generate,
};

constexpr MemoryMode operator|(MemoryMode a, MemoryMode b) {
  return static_cast<MemoryMode>(static_cast<unsigned>(a) | static_cast<unsigned>(b));
}

constexpr bool has(MemoryMode mode, MemoryMode wanted) { return (mode | wanted) == mode; }

/// Two folders, from the workspace's root. Agents with the same layout share a memory.
struct MemoryLayout {
  std::string memories = "memories";
  std::string sessions = "sessions";  ///< The rollouts: a record of each conversation.

  bool operator==(const MemoryLayout&) const = default;
};

/// Learning failed. The earlier memory is whole, and the rollouts wait for the next attempt.
struct MemoryError : Error {
  using Error::Error;
};

/// For learning outside a run.
struct LearnOptions {
  std::stop_token stop{};
  TraceOptions tracing{};
};

struct LearnResult {
  std::size_t conversations = 0;  ///< How many were read.
  Usage usage{};
  Trace trace{};
};

namespace detail {

/// A Memory in lowered form.
struct MemorySpec {
  MemoryMode mode = MemoryMode::all;
  MemoryLayout layout{};
  std::filesystem::path folder{};
  ModelSettings settings{};
  std::string extra_prompt{};
};

}  // namespace detail
}  // namespace paddock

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

/// The ways in which an agent uses memory. Combine them with `|`.
enum class MemoryMode : std::uint8_t {
  read = 1U << 0U,      ///< The agent gets the summary and can search the rest. This needs Shell.
  update = 1U << 1U,    ///< The agent corrects MEMORY.md as it works. This needs `read` and Filesystem.
  generate = 1U << 2U,  ///< The agent's runs are recorded, and lessons are extracted from them.
  all = read | update | generate,
};

constexpr MemoryMode operator|(MemoryMode a, MemoryMode b) {
  return static_cast<MemoryMode>(static_cast<unsigned>(a) | static_cast<unsigned>(b));
}

constexpr bool has(MemoryMode mode, MemoryMode wanted) { return (mode | wanted) == mode; }

/// The two folders of a memory, relative to the workspace's root. Agents with the same layout share a memory.
struct MemoryLayout {
  std::string memories = "memories";
  std::string sessions = "sessions";  ///< Holds the rollouts. A rollout is the record of one conversation.

  bool operator==(const MemoryLayout&) const = default;
};

/// Learning failed. The existing memory is intact, and the next attempt reads the same rollouts again.
struct MemoryError : Error {
  using Error::Error;
};

/// Options for `Memory::learn`, which works outside a run.
struct LearnOptions {
  std::stop_token stop{};
  TraceOptions tracing{};
};

struct LearnResult {
  std::size_t conversations = 0;  ///< The number of conversations that the model read.
  Usage usage{};
  Trace trace{};
};

namespace detail {

/// The settings of a `Memory<Mode>`, for the code that is not a template.
struct MemorySpec {
  MemoryMode mode = MemoryMode::all;
  MemoryLayout layout{};
  std::filesystem::path folder{};
  ModelSettings settings{};
  std::string extra_prompt{};
};

}  // namespace detail
}  // namespace paddock

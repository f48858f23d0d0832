#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include <paddock/agent/model.hpp>

namespace paddock {

/// The size of the conversation as the server last reported it.
struct TokenCount {
  std::int64_t tokens = 0;  ///< Input and output of the last reply; 0 if unknown, or history was rewritten since.
  std::size_t items = 0;    ///< How many leading items of the history `tokens` covers.
};

/// A model call that is about to be made. Capabilities and hooks may change it.
struct Turn {
  const History& history;
  std::span<const Item> record;  ///< Every item so far, including those dropped from `history`.
  std::span<const Item> task;    ///< The part of `record` that the caller gave last.
  std::span<const ToolDefinition* const> tools;
  const ModelTraits& model;
  bool server_keeps_history;  ///< If so, history cannot be rewritten.
  TokenCount reported;

  ModelSettings& settings;    ///< For this call only.
  std::string& instructions;  ///< For this call only.

  /// Set this to replace the history from now on. If it lacks a call or its result, the other is dropped too.
  std::optional<std::vector<Item>> new_history{};

  /// The most input tokens that the model's server takes, if the run has found that out.
  std::optional<std::int64_t> token_limit{};
};

}  // namespace paddock

#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <mutex>
#include <set>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <nlohmann/json.hpp>

#include <paddock/core/usage.hpp>

// A prompt cache that follows a vendor's published rules. A token is four bytes, and nothing expires.

namespace caching {

/// It keeps the order of keys, so that a reordered item is a miss.
using OrderedJson = nlohmann::ordered_json;

struct Block {
  std::string text{};
  bool breakpoint = false;
};

struct Prompt {
  std::string key{};
  std::vector<Block> blocks{};  ///< Tools, instructions, then the history.
};

/// Adds `value` as a block, or as one for each of its parts if it is a message. A `cache_control` is not content.
inline void add_blocks(OrderedJson value, std::vector<Block>& blocks) {
  if (value.is_array()) {
    for (OrderedJson& each : value) add_blocks(std::move(each), blocks);
    return;
  }
  if (value.is_null()) return;
  if (!value.is_object()) return blocks.push_back({value.dump()});
  const bool marked = value.erase("cache_control") != 0;
  OrderedJson inner = OrderedJson::array();
  for (const char* key : {"content", "tool_calls", "parts"}) {
    if (!value.contains(key) || !value[key].is_array()) continue;
    inner.push_back(std::move(value[key]));
    value.erase(key);
  }
  const std::size_t first = blocks.size();
  add_blocks(std::move(inner), blocks);
  if (blocks.size() == first) blocks.emplace_back();
  blocks[first].text.insert(0, value.dump());
  blocks.back().breakpoint |= marked;
}

/// Reads a request of Responses, Chat Completions, Anthropic's Messages or Gemini's generateContent.
inline Prompt read_prompt(const std::string& body) {
  OrderedJson request = OrderedJson::parse(body);
  Prompt prompt{.key = request.value("prompt_cache_key", "")};
  for (const char* part : {"tools", "instructions", "system", "systemInstruction", "input", "messages", "contents"}) {
    add_blocks(std::move(request[part]), prompt.blocks);
  }
  prompt.blocks.back().breakpoint |= request.contains("cache_control");
  return prompt;
}

struct CacheRules {
  std::size_t minimum_tokens = 1024;
  std::size_t step_tokens = 0;  ///< If set, any prefix of such steps is cached. Otherwise only breakpoints are.
  bool needs_key = false;       ///< Requests without a common key reach different machines.
};

inline constexpr CacheRules openai_rules{.step_tokens = 128, .needs_key = true};
inline constexpr CacheRules claude_rules{.minimum_tokens = 4096};  // the highest minimum of its models
inline constexpr CacheRules gemini_rules{.minimum_tokens = 4096, .step_tokens = 128};

class CacheSimulator {
 public:
  explicit CacheSimulator(CacheRules rules) : rules_(rules) {}

  /// Returns the input tokens of a request, and caches what the vendor would.
  paddock::Usage serve(const std::string& body) {
    Prompt prompt = read_prompt(body);
    std::string text;
    std::vector<std::size_t> ends;
    ends.reserve(prompt.blocks.size());
    for (const Block& block : prompt.blocks) ends.push_back(text.append(block.text).size());
    const std::scoped_lock lock(mutex_);
    paddock::Usage usage{.requests = 1, .input_tokens = tokens(text.size())};
    if (rules_.step_tokens != 0) {
      usage.cached_tokens = tokens(serve_by_steps(prompt.key, text));
    } else {
      const auto [read, written] = serve_by_breakpoints(prompt, text, ends);
      usage.cached_tokens = tokens(read);
      usage.cache_write_tokens = tokens(written);
    }
    prompts_.push_back(std::move(prompt));
    return usage;
  }

  [[nodiscard]] std::vector<Prompt> prompts() {
    const std::scoped_lock lock(mutex_);
    return prompts_;
  }

 private:
  static constexpr std::size_t token_bytes = 4;
  static constexpr std::size_t look_back_blocks = 20;
  static constexpr std::ptrdiff_t most_breakpoints = 4;

  static std::int64_t tokens(std::size_t bytes) { return static_cast<std::int64_t>(bytes / token_bytes); }
  static std::size_t digest(std::string_view text, std::size_t end) {
    return std::hash<std::string_view>()(text.substr(0, end));
  }

  std::size_t serve_by_steps(const std::string& key, const std::string& text) {
    if (rules_.needs_key && key.empty()) return 0;
    std::size_t shared = 0;
    for (const auto& [other_key, other] : texts_) {
      if (other_key != key) continue;
      const auto end =
          text.starts_with(other) ? text.begin() + std::ssize(other) : std::ranges::mismatch(text, other).in1;
      shared = std::max(shared, static_cast<std::size_t>(end - text.begin()));
    }
    texts_.emplace_back(key, text);
    return shared < rules_.minimum_tokens * token_bytes ? 0 : shared - shared % (rules_.step_tokens * token_bytes);
  }

  /// Returns the bytes read and written.
  std::pair<std::size_t, std::size_t> serve_by_breakpoints(const Prompt& prompt, const std::string& text,
                                                           const std::vector<std::size_t>& ends) {
    if (std::ranges::count(prompt.blocks, true, &Block::breakpoint) > most_breakpoints) return {};
    std::size_t read = 0;
    std::vector<std::size_t> marked;
    for (std::size_t i = 0; i < ends.size(); ++i) {
      if (!prompt.blocks[i].breakpoint || ends[i] < rules_.minimum_tokens * token_bytes) continue;
      marked.push_back(ends[i]);
      for (std::size_t back = 0; back < look_back_blocks && back <= i; ++back) {
        if (written_.contains(digest(text, ends[i - back]))) read = std::max(read, ends[i - back]);
      }
    }
    for (const std::size_t end : marked) written_.insert(digest(text, end));
    return {read, marked.empty() ? 0 : marked.back() - read};
  }

  const CacheRules rules_;
  std::mutex mutex_;
  std::vector<std::pair<std::string, std::string>> texts_;
  std::vector<Prompt> prompts_;
  std::set<std::size_t> written_;
};

}  // namespace caching

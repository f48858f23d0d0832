#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <functional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

#include <paddock/agent/model.hpp>
#include <paddock/core/json.hpp>
#include <paddock/core/text.hpp>
#include <paddock/detail/engine/search/words.hpp>
#include <paddock/run/limits.hpp>

// Ranks tools by a query. Searches are rare and a source's tools may change on any turn, so no index is kept: a search
// reads each definition once.

namespace paddock::detail::tool_search {

struct Candidate {
  const ToolDefinition* definition = nullptr;
  std::string_view source{};  ///< Empty for one of the agent's own tools.
};

/// Appends what a schema says in words: the names of properties, descriptions, titles and allowed values.
inline void append_schema_text(const Json& schema, std::string& text) {
  if (!schema.is_structured()) return;
  for (const char* key : {"description", "title"}) text.append(string_member(schema, key)).append(" ");
  if (const Json& properties = member(schema, "properties"); properties.is_object()) {
    for (const auto& property : properties.items()) text.append(property.key()).append(" ");
  }
  for (const Json& value : member(schema, "enum")) {
    if (value.is_string()) text.append(value.get_ref<const std::string&>()).append(" ");
  }
  for (const Json& part : schema) append_schema_text(part, text);
}

inline std::string parameter_text(const ToolDefinition& tool) {
  const auto* function = std::get_if<FunctionInput>(&tool.input);
  if (function == nullptr || function->schema.empty()) return {};
  try {
    std::string text;
    append_schema_text(parse_json(function->schema), text);
    return text;
  } catch (const JsonError&) {
    return function->schema;
  }
}

inline std::vector<Word> query_words(std::string_view query) {
  std::vector<Word> all = words_of(utf8_head(query, limits::tool_query_bytes));
  if (!std::ranges::all_of(all, is_filler)) std::erase_if(all, is_filler);
  std::vector<Word> words;
  for (Word& word : all) {
    if (words.size() < limits::tool_query_words && std::ranges::count(words, word) == 0) {
      words.push_back(std::move(word));
    }
  }
  return words;
}

/// How well one tool matches a query.
class Match {
 public:
  Match(const Candidate& tool, std::span<const Word> query) : strengths_(query.size()) {
    name_share_ = add_field(tool.definition->name, 4, query);
    add_field(tool.definition->description, 1.5, query);
    add_field(tool.source, 1.5, query);
    add_field(parameter_text(*tool.definition), 1, query);
  }

  [[nodiscard]] bool has(std::size_t word) const { return strengths_[word] > 0; }

  /// Of two names that have the query's words, the one with fewer other words wins.
  [[nodiscard]] double score(std::span<const double> rarities) const {
    double sum = 0;
    // The square root lets a tool that has all of the words beat one that has a single word everywhere.
    for (std::size_t i = 0; i < strengths_.size(); ++i) sum += rarities[i] * std::sqrt(strengths_[i]);
    return sum * (1 + (name_share_ / 4));
  }

 private:
  /// As in BM25, each further use of a word adds less, and a use in a long text counts less. Returns the share of the
  /// text's words that match.
  double add_field(std::string_view text, double weight, std::span<const Word> query) {
    constexpr double usual_words = 20;
    const std::vector<Word> words = words_of(text);
    if (words.empty()) return 0;
    const auto length = static_cast<double>(words.size());
    double matched = 0;
    for (std::size_t i = 0; i < query.size(); ++i) {
      double uses = 0;
      for (const Word& word : words) uses += likeness(word, query[i]);
      strengths_[i] += weight * uses / (uses + 1 + (length / usual_words / 2));
      matched += uses;
    }
    return std::min(matched / length, 1.0);
  }

  std::vector<double> strengths_;  // for each word of the query
  double name_share_ = 0;
};

/// Returns the tools that have any word of `query`, the best first. Rare words count more than common ones.
inline std::vector<const ToolDefinition*> rank(std::span<const Candidate> tools, std::string_view query) {
  const std::vector<Word> words = query_words(query);
  std::vector<Match> matches;
  matches.reserve(tools.size());
  for (const Candidate& tool : tools) matches.emplace_back(tool, words);

  std::vector<double> rarities(words.size());
  for (std::size_t i = 0; i < words.size(); ++i) {
    const auto users = std::ranges::count_if(matches, [&](const Match& match) { return match.has(i); });
    rarities[i] = std::log((static_cast<double>(tools.size()) + 1) / (static_cast<double>(users) + 0.5));
  }
  std::vector<std::pair<double, std::size_t>> order;  // negated scores, so that ties keep the order of the tools
  for (std::size_t i = 0; i < tools.size(); ++i) {
    if (const double score = matches[i].score(rarities); score > 0) order.emplace_back(-score, i);
  }
  std::ranges::sort(order);
  std::vector<const ToolDefinition*> ranked;
  ranked.reserve(order.size());
  for (const auto& entry : order) ranked.push_back(tools[entry.second].definition);
  return ranked;
}

}  // namespace paddock::detail::tool_search

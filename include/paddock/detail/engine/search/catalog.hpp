#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <unordered_map>
#include <utility>
#include <vector>

#include <paddock/agent/tool.hpp>
#include <paddock/core/text.hpp>
#include <paddock/detail/core/ascii.hpp>
#include <paddock/detail/engine/search/ranking.hpp>
#include <paddock/run/limits.hpp>

namespace paddock::detail::tool_search {

using Definitions = std::vector<const ToolDefinition*>;

/// A search's result begins with this and the names of the tools that it loads. Stored runs rely on that line.
inline constexpr std::string_view loaded_heading = "Loaded tools: ";

inline constexpr std::string_view search_schema =
    R"({"type":"object","properties":{"query":{"type":"string"},"page":{"type":"integer"}},"required":["query"]})";

inline std::string join_names(std::span<const ToolDefinition* const> tools) {
  std::string names;
  for (const ToolDefinition* tool : tools) names.append(names.empty() ? "" : ", ").append(tool->name);
  return names;
}

/// Returns the names of the tools that the result of a search loads.
inline std::vector<std::string_view> loaded_by(std::string_view result) {
  if (!result.starts_with(loaded_heading)) return {};
  result.remove_prefix(loaded_heading.size());
  return ascii::split(ascii::take_until(result, "\n"), ", ");
}

/// An agent's deferred tools, and the answers to searches among them. It refers to the tools, and does not own them.
class Catalog {
 public:
  Catalog() = default;
  explicit Catalog(std::vector<Candidate> tools) : tools_(std::move(tools)) {
    for (const Candidate& tool : tools_) by_name_.emplace(tool.definition->name, tool.definition);
  }

  [[nodiscard]] std::span<const Candidate> tools() const { return tools_; }

  [[nodiscard]] const ToolDefinition* find(std::string_view name) const {
    const auto found = by_name_.find(name);
    return found != by_name_.end() ? found->second : nullptr;
  }

  /// The search tool's description. It does not depend on what is loaded, so that prompt caches stay valid.
  [[nodiscard]] std::string description() const {
    constexpr std::size_t most_sources = 16;
    std::string sources;
    std::size_t named = 0;
    for (auto begin = tools_.begin(); begin != tools_.end() && named <= most_sources; ++named) {
      const auto end =
          std::find_if(begin, tools_.end(), [&](const Candidate& tool) { return tool.source != begin->source; });
      sources.append(named == 0 ? "" : ", ")
          .append(named == most_sources ? "and others" : concat({label(*begin), ": ", std::to_string(end - begin)}));
      begin = end;
    }
    return concat({"Finds and loads more tools (", sources, ") by keywords or names. An empty query lists all."});
  }

  /// Throws ArgumentsError.
  [[nodiscard]] std::string answer(const std::string& text) const {
    const auto arguments = decode_arguments<Json>(text);
    const Json& query = member(arguments, "query");
    const Json& page = member(arguments, "page");
    if (!arguments.is_object()) throw ArgumentsError("they must be a JSON object");
    if (!query.is_null() && !query.is_string()) throw ArgumentsError("'query' must be a string");
    if (!page.is_null() && !page.is_number_unsigned()) throw ArgumentsError("'page' must be a whole number from 1");
    const std::size_t number = page.is_null() ? 1 : std::max<std::size_t>(page.get<std::size_t>(), 1);
    const auto words = ascii::trim(utf8_head(string_member(arguments, "query"), limits::tool_query_bytes), " \t\r\n*");
    return words.empty() ? list(number) : search(words, number);
  }

 private:
  static std::string label(const Candidate& tool) {
    return tool.source.empty() ? "built in" : printable(utf8_head(tool.source, limits::tool_name_length));
  }

  static std::size_t count_pages(std::size_t count, std::size_t page_size) {
    return (count + page_size - 1) / page_size;
  }

  template <class T>
  static std::span<const T> page_of(const std::vector<T>& all, std::size_t page, std::size_t page_size) {
    const std::size_t pages = count_pages(all.size(), page_size);
    if (page > pages) throw ArgumentsError("the last page is " + std::to_string(pages));
    const auto rest = std::span(all).subspan((page - 1) * page_size);
    return rest.first(std::min(rest.size(), page_size));
  }

  static std::string next_page_note(std::size_t count, std::size_t page, std::size_t page_size) {
    const std::size_t pages = count_pages(count, page_size);
    if (page == pages) return {};
    return concat({"\nThis is page ", std::to_string(page), " of ", std::to_string(pages),
                   ". For more, ask again with page ", std::to_string(page + 1), "."});
  }

  [[nodiscard]] std::string list(std::size_t page) const {
    std::string text = concat({"There are ", std::to_string(tools_.size()), " tools. Search by name to load some."});
    const Candidate* previous = nullptr;
    for (const Candidate& tool : page_of(tools_, page, limits::tools_per_listing)) {
      const bool same_source = previous != nullptr && previous->source == tool.source;
      text.append(same_source ? ", " : concat({"\n", label(tool), ": "})).append(tool.definition->name);
      previous = &tool;
    }
    return text + next_page_note(tools_.size(), page, limits::tools_per_listing);
  }

  [[nodiscard]] std::string search(std::string_view query, std::size_t page) const {
    const auto parts = ascii::split(query, " \t\r\n,;:\"'`[]");
    const bool all_names = std::ranges::all_of(parts, [&](std::string_view part) { return find(part) != nullptr; });
    // A plain word may be meant as a keyword, even if a tool has it as its name.
    const auto is_word = [](std::string_view part) { return std::ranges::all_of(part, ascii::is_lower); };
    const bool only_names =
        all_names && (parts.size() > limits::tools_per_search || !std::ranges::all_of(parts, is_word));
    Definitions found;
    for (const std::string_view part : parts) {
      const ToolDefinition* tool = all_names || !is_word(part) ? find(part) : nullptr;
      if (tool != nullptr && std::ranges::count(found, tool) == 0) found.push_back(tool);
    }
    if (!only_names) {
      const Definitions named = found;
      for (const ToolDefinition* tool : rank(tools_, query)) {
        if (std::ranges::count(named, tool) == 0) found.push_back(tool);
      }
    }
    if (found.empty()) return "No tool matches. Try other words, or an empty query to list all names.";

    const std::size_t page_size = only_names ? limits::tools_by_name : limits::tools_per_search;
    return concat({loaded_heading, join_names(page_of(found, page, page_size)), "\nYou can call them now.",
                   page == 1 && !all_names ? unmatched_note(parts) : "",
                   next_page_note(found.size(), page, page_size)});
  }

  /// The search knows no synonyms, so the model must learn which of its words were of no use.
  [[nodiscard]] std::string unmatched_note(std::span<const std::string_view> words) const {
    std::string unmatched;
    for (const std::string_view word : words.first(std::min(words.size(), limits::tool_query_words))) {
      if (query_words(word).empty() || !rank(tools_, word).empty()) continue;
      unmatched.append(unmatched.empty() ? "" : ", ").append(word);
    }
    return unmatched.empty() ? "" : concat({"\nNo tool mentions: ", unmatched, ". The tools may use other words."});
  }

  std::vector<Candidate> tools_;  // those of one source are together
  std::unordered_map<std::string_view, const ToolDefinition*> by_name_;
};

}  // namespace paddock::detail::tool_search

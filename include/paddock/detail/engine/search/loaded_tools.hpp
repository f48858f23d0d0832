#pragma once

#include <algorithm>
#include <cstddef>
#include <span>
#include <string>
#include <string_view>
#include <unordered_set>
#include <vector>

#include <paddock/core/item.hpp>
#include <paddock/detail/engine/search/catalog.hpp>
#include <paddock/run/limits.hpp>

namespace paddock::detail::tool_search {

/// The deferred tools that the model has found or called, in that order.
///
/// They are read from the run's record, which only grows and which compaction and handoff filters leave whole. So
/// nothing more has to be saved, and every process that loads the run arrives at the same list.
class LoadedTools {
 public:
  struct Entry {
    std::string name;
    std::size_t last_use;
  };

  [[nodiscard]] std::span<const Entry> entries() const { return entries_; }

  /// Reads the items that are new since the last call. `search_tool` is the name of the search tool.
  void catch_up(std::span<const Item> record, const Catalog& catalog, std::string_view search_tool) {
    std::unordered_set<std::string_view> searches;  // A call and its result enter the record together.
    for (; items_read_ < record.size(); ++items_read_) {
      const Item& item = record[items_read_];
      if (const auto* call = item.as<ToolCall>()) {
        if (call->name == search_tool) searches.insert(call->id);
        if (catalog.find(call->name) != nullptr) use(call->name);
      } else if (const auto* result = item.as<ToolResult>();
                 result != nullptr && searches.erase(result->call_id) != 0) {
        for (const std::string_view name : loaded_by(result->text)) use(name);
      }
    }
  }

 private:
  /// A tool that is loaded already keeps its place. A new one may push out the one that has been unused the longest.
  void use(std::string_view name) {
    if (const auto known = std::ranges::find(entries_, name, &Entry::name); known != entries_.end()) {
      known->last_use = ++uses_;
      return;
    }
    if (entries_.size() == limits::loaded_tools)
      entries_.erase(std::ranges::min_element(entries_, {}, &Entry::last_use));
    entries_.push_back({std::string(name), ++uses_});
  }

  std::vector<Entry> entries_;
  std::size_t items_read_ = 0;
  std::size_t uses_ = 0;
};

}  // namespace paddock::detail::tool_search

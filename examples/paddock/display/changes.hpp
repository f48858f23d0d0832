#pragma once

#include <optional>
#include <span>
#include <string_view>

#include <paddock/core/json.hpp>
#include <paddock/sandbox/change.hpp>

#include "console.hpp"

// Changes and commits, for a person and as JSON. A person gets at most a screenful of each list.
namespace program {

/// With `report`, a file that was merged says so.
void show_changes(Console& console, std::span<const pd::Change> changes, const pd::ApplyReport* report = nullptr);
void show_sizes(Console& console, std::span<const pd::ChangeSize> sizes);

/// These two show nothing for an empty list.
void show_left_out(Console& console, std::string_view heading, std::span<const pd::LeftOut> left_out);
void show_branches(Console& console, std::string_view heading, std::span<const pd::Branch> branches);

pd::Json changes_json(std::span<const pd::Change> changes);
pd::Json sizes_json(std::span<const pd::ChangeSize> sizes);

/// Members to add to a command's object. Those of a summary that could not be had are null.
pd::Json summary_json(const std::optional<pd::ChangeSummary>& summary);
pd::Json report_json(const pd::ApplyReport& report);

}  // namespace program

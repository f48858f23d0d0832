#pragma once

#include <paddock/detail/engine/bearings/bearings.hpp>

#include <algorithm>
#include <array>
#include <ctime>
#include <span>
#include <string_view>
#include <tuple>
#include <utility>
#include <vector>

#include <paddock/detail/engine/bearings/guides.hpp>
#include <paddock/detail/engine/bearings/probe.hpp>
#include <paddock/detail/platform/this_process.hpp>

namespace paddock::detail {
namespace bearings {

/// In the harness's time zone, which is the user's.
inline std::string today() {
  const std::tm parts = os::local_date(std::time(nullptr));
  std::array<char, 32> text{};
  const std::size_t length = std::strftime(text.data(), text.size(), "%Y-%m-%d", &parts);
  return {text.data(), length};
}

/// If there are too many entries, folders are named before files, and hidden ones last.
inline std::string describe_folder(const WorkspaceView::Folder& folder) {
  const std::string name = one_line(folder.path);
  if (folder.entries.empty()) return name + "/ is empty.";
  std::vector<const FileInfo*> entries;
  entries.reserve(folder.entries.size());
  for (const FileInfo& entry : folder.entries) entries.push_back(&entry);
  std::ranges::sort(entries, {}, [](const FileInfo* entry) {
    return std::tuple(entry->name().starts_with('.'), entry->kind != FileKind::directory, entry->name());
  });
  std::string names;
  const std::size_t listed = std::min(entries.size(), limits::bearings_entries);
  for (const FileInfo* entry : std::span(entries).first(listed)) {
    names +=
        concat({names.empty() ? "" : ", ", one_line(entry->name()), entry->kind == FileKind::directory ? "/" : ""});
  }
  if (listed < entries.size()) names += concat({", and ", std::to_string(entries.size() - listed), " more"});
  return concat({name, "/ holds: ", names});
}

}  // namespace bearings

PADDOCK_INLINE std::string gather_bearings(const RunContext& run, bool with_programs) {
  const bearings::WorkspaceView view(run.sandbox());
  const bearings::ProbeReport probe(view, bearings::run_probe(view, with_programs, run.stop()));
  std::string text = bearings::describe_guides(view, run);
  const auto add = [&](std::string_view part) {
    if (!part.empty()) text.append(text.empty() ? "" : "\n\n").append(part);
  };
  add(concat({"# At the start\nThis is how things stood when the run began, on ", bearings::today(),
              ". It is not kept up to date. Paths start at the workspace's root."}));
  for (const auto& folder : view.folders()) add(bearings::describe_folder(folder));
  add(probe.repositories());
  add(probe.programs());
  return text;
}

}  // namespace paddock::detail

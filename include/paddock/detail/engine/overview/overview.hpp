#pragma once

#include <algorithm>
#include <array>
#include <ctime>
#include <span>
#include <string>
#include <tuple>
#include <vector>

#include <paddock/agent/context.hpp>
#include <paddock/detail/engine/active_agent.hpp>
#include <paddock/detail/engine/overview/guides.hpp>
#include <paddock/detail/engine/overview/probe.hpp>
#include <paddock/detail/platform/this_process.hpp>

namespace paddock::detail {

namespace overview {

/// In the harness's time zone, which is the user's.
inline std::string today() {
  const std::tm parts = os::local_date(std::time(nullptr));
  std::array<char, 32> text{};
  return {text.data(), std::strftime(text.data(), text.size(), "%Y-%m-%d", &parts)};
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

}  // namespace overview

/// Describes the run's sandbox as its active agent's user finds it: the AGENTS.md files, the top of the tree, the git
/// state, the date and, if `with_programs` is set, the programs on the PATH. The text is saved with the run, so every
/// path in it is relative to the workspace.
///
/// It runs at most one command, and leaves out any part that fails. Throws only CancelledError and SandboxGoneError.
inline std::string gather_overview(const RunContext& run, bool with_programs) {
  const overview::WorkspaceView view(run.sandbox());
  const overview::ProbeReport probe(view, overview::run_probe(view, with_programs, run.stop()));
  std::string text = overview::describe_guides(view, run);
  append_paragraph(text, concat({"# At the start\nThis is how things stood when the run began, on ", overview::today(),
                                 ". It is not kept up to date. Paths start at the workspace's root."}));
  for (const auto& folder : view.folders()) append_paragraph(text, overview::describe_folder(folder));
  append_paragraph(text, probe.repositories());
  append_paragraph(text, probe.programs());
  return text;
}

}  // namespace paddock::detail

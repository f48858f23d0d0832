#include "changes.hpp"

#include <algorithm>

#include <paddock/schema/codec.hpp>

namespace program {
namespace {

template <class Enum>
std::string name_of(Enum value) {
  return pd::decode<std::string>(pd::encode(value));
}

template <class T, std::invocable<const T&> Show>
void show_screenful(Console& console, std::span<const T> all, Show show) {
  constexpr std::size_t most_shown = 40;
  for (const T& one : all.first(std::min(all.size(), most_shown))) show(one);
  if (all.size() > most_shown) console.say("  … and " + std::to_string(all.size() - most_shown) + " more");
}

template <class T, std::invocable<const T&> Convert>
pd::Json json_array(std::span<const T> all, Convert convert) {
  pd::Json json = pd::Json::array();
  for (const T& one : all) json.push_back(convert(one));
  return json;
}

std::string shown_path(const pd::Change& change) {
  return on_one_line(change.path + (change.file_kind == pd::FileKind::directory ? "/" : ""));
}

pd::Json change_json(const pd::Change& change) { return {{"path", change.path}, {"kind", name_of(change.kind)}}; }

pd::Json left_out_json(std::span<const pd::LeftOut> left_out) {
  return json_array(left_out, [](const pd::LeftOut& one) -> pd::Json {
    return {{"path", one.path},
            {"reason", name_of(one.reason)},
            {"explanation", one.explanation},
            {"changes", one.changes}};
  });
}

pd::Json branches_json(std::span<const pd::Branch> branches) {
  return json_array(branches, [](const pd::Branch& one) -> pd::Json {
    return {{"repository", one.repository},      {"name", one.name},
            {"origin", name_of(one.origin)},     {"commit", one.commit},
            {"subjects", one.subjects},          {"commit_count", one.commit_count},
            {"already_there", one.already_there}};
  });
}

pd::Json credentials_json(std::span<const pd::CredentialInFile> files) {
  return json_array(files, [](const pd::CredentialInFile& file) -> pd::Json {
    return {{"path", file.path}, {"names", file.names}, {"overwritten", file.overwritten}};
  });
}

}  // namespace

void show_changes(Console& console, std::span<const pd::Change> changes, const pd::ApplyReport* report) {
  constexpr std::size_t kind_columns = 10;
  show_screenful(console, changes, [&](const pd::Change& change) {
    const auto is_among = [&](const auto& paths) { return std::ranges::count(paths, change.path) != 0; };
    std::string remark;
    if (report != nullptr && is_among(report->merged)) remark = " (merged with your edits)";
    if (report != nullptr && is_among(report->marked)) remark = " (has conflict markers)";
    console.say("  " + padded(name_of(change.kind), kind_columns) + shown_path(change) + remark);
  });
}

void show_sizes(Console& console, std::span<const pd::ChangeSize> sizes) {
  constexpr std::size_t count_columns = 16;
  std::uint64_t added = 0;
  std::uint64_t removed = 0;
  for (const pd::ChangeSize& size : sizes) {
    const std::string lines = "+" + std::to_string(size.added_lines) + " -" + std::to_string(size.removed_lines) + " ";
    console.say("  " + padded(size.binary ? "binary" : lines, count_columns) + shown_path(size.change));
    added += size.added_lines;
    removed += size.removed_lines;
  }
  console.say(counted(sizes.size(), "file") + " changed, " + counted(added, "insertion") + ", " +
              counted(removed, "deletion"));
}

void show_left_out(Console& console, std::string_view heading, std::span<const pd::LeftOut> left_out) {
  if (!left_out.empty()) console.say(heading);
  show_screenful(console, left_out, [&](const pd::LeftOut& one) {
    const std::string count = one.changes > 1 ? " (" + counted(one.changes, "change") + ")" : "";
    console.say("  " + on_one_line(one.path) + count + ": " + on_one_line(one.explanation));
  });
}

void show_branches(Console& console, std::string_view heading, std::span<const pd::Branch> branches) {
  constexpr std::size_t subject_bytes = 72;
  if (!branches.empty()) console.say(heading);
  show_screenful(console, branches, [&](const pd::Branch& branch) {
    std::string line = "  " + branch.name + (branch.repository == "." ? "" : " in " + on_one_line(branch.repository));
    if (branch.origin == pd::Branch::Origin::stash) {
      line += ", for `git stash apply`";
    } else if (branch.commit_count > 0) {
      line += ", " + counted(branch.commit_count, "commit");
    } else {
      line += ", which was at " + branch.commit;
    }
    console.say(line + (branch.subjects.empty() ? "" : ": " + first_line(branch.subjects.front(), subject_bytes)));
  });
}

pd::Json changes_json(std::span<const pd::Change> changes) { return json_array(changes, change_json); }

pd::Json sizes_json(std::span<const pd::ChangeSize> sizes) {
  return json_array(sizes, [](const pd::ChangeSize& size) {
    pd::Json json = change_json(size.change);
    json.update({{"binary", size.binary}, {"added_lines", size.added_lines}, {"removed_lines", size.removed_lines}});
    return json;
  });
}

pd::Json summary_json(const std::optional<pd::ChangeSummary>& summary) {
  if (!summary)
    return {{"changes", nullptr},
            {"left_out", nullptr},
            {"branches", nullptr},
            {"moved_heads", nullptr},
            {"credentials", nullptr}};
  const auto head_json = [](const pd::MovedHead& head) -> pd::Json {
    return {{"repository", head.repository}, {"follows", head.follows}};
  };
  return {{"changes", changes_json(summary->changes)},
          {"left_out", left_out_json(summary->left_out)},
          {"branches", branches_json(summary->branches)},
          {"credentials", credentials_json(summary->credentials)},
          {"moved_heads", json_array(std::span(summary->moved_heads), head_json)}};
}

pd::Json report_json(const pd::ApplyReport& report) {
  const auto conflict_json = [](const pd::Conflict& conflict) -> pd::Json {
    return {{"path", conflict.path}, {"reason", conflict.reason}};
  };
  return {{"changes", changes_json(report.written)},
          {"already_there", changes_json(report.already_there)},
          {"merged", report.merged},
          {"marked", report.marked},
          {"credentials", credentials_json(report.credentials)},
          {"conflicts", json_array(std::span(report.conflicts), conflict_json)},
          {"left_out", left_out_json(report.left_out)},
          {"branches", branches_json(report.branches)}};
}

}  // namespace program

#pragma once

#include <cstddef>
#include <stop_token>
#include <string>
#include <string_view>

#include <paddock/detail/core/ascii.hpp>
#include <paddock/detail/engine/overview/workspace_view.hpp>

// The one command that asks a sandbox for its programs and for the state of its repositories.
namespace paddock::detail::overview {

inline constexpr std::string_view common_programs =
    "bash git rg jq curl make cmake ninja gcc g++ clang python3 python pip uv pytest conda node npm pnpm yarn bun "
    "cargo go java mvn gradle dotnet ruby php";

// Its arguments are the programs to look for, then the repositories' folders. It prints records that end in NUL. Those
// of `git status` are as git writes them, and every other starts with a tag.
//
// Nobody has approved this command, so git must run no program that a repository names: no monitor, hook, signature
// checker, transport or filter. A copy has new inodes, so only sizes and times are compared, or git would read each
// file.
inline constexpr std::string_view probe_script = R"sh(
for name in $0; do
  if command -v "$name" >/dev/null; then printf ':found %s\0' "$name"; else printf ':missing %s\0' "$name"; fi
done
ask() {
  git --no-optional-locks --no-pager -c core.fsmonitor= -c core.hooksPath=/dev/null -c log.showSignature=false \
    -c core.checkStat=minimal -c core.trustctime=false "$@"
}
for folder; do (
  cd "./$folder" || exit
  export GIT_CEILING_DIRECTORIES="${PWD%/*}" GIT_ALLOW_PROTOCOL=none GIT_NO_LAZY_FETCH=1
  branch=$(ask symbolic-ref -q --short HEAD) || ask rev-parse -q --verify HEAD >/dev/null || exit
  printf ':repository %s\0:branch %s\0' "$folder" "$branch"
  [ ! -e .git/paddock/history ] || printf ':subfolder \0'
  printf ':commits %s\0' "$(ask log -5 --format='%h %<(100,trunc)%s')"
  filters=$(ask config --show-scope --name-only --get-regexp '^filter\.')
  case "$? $filters" in *local*|*worktree*) exit ;; [01]\ *) ;; *) exit ;; esac
  { ask status --porcelain -z --no-renames --ignore-submodules=all && printf ':end \0'; } | head -c 16384
  printf '\1\0'
) done
)sh";

/// Turns the records of `probe_script` into text for the model.
class ProbeReport {
 public:
  ProbeReport(const WorkspaceView& view, std::string_view output) : view_(view) {
    while (output.find('\0') != std::string_view::npos) add(ascii::take_until(output, {"\0", 1}));
    end_changes(false);
  }

  [[nodiscard]] const std::string& repositories() const { return repositories_; }

  [[nodiscard]] std::string programs() const {
    return concat({found_.empty() ? "" : "Programs on the PATH include: ", found_, found_.empty() ? "" : ".",
                   found_.empty() || missing_.empty() ? "" : "\n",
                   missing_.empty() ? "" : "Not on the PATH: ", missing_, missing_.empty() ? "" : "."});
  }

 private:
  void add(std::string_view record) {
    if (record.ends_with('\1')) return end_changes(false);  // it may hold the start of a record that was cut
    if (!record.starts_with(':')) return add_change(record);
    const std::string_view tag = ascii::take_until(record, " ");
    if (tag == ":found" || tag == ":missing") {
      std::string& list = tag == ":found" ? found_ : missing_;
      list += concat({list.empty() ? "" : ", ", one_line(record)});
    } else if (tag == ":repository") {
      folder_ = record;
      repositories_ += concat({repositories_.empty() ? "" : "\n\n", "The git repository in ", one_line(record), "/"});
    } else if (tag == ":branch") {
      repositories_ += record.empty() ? " has a detached HEAD." : concat({" is on the branch ", one_line(record), "."});
    } else if (tag == ":subfolder") {
      repositories_ +=
          " It is one folder of a larger repository, whose other folders you cannot see. Its history is cut "
          "down to this folder, so commit ids differ from the user's.";
    } else if (tag == ":commits" && !record.empty()) {
      repositories_ += "\nLatest commits:";
      while (!record.empty()) repositories_ += "\n  " + one_line(ascii::trim(ascii::take_until(record, "\n")));
    } else if (tag == ":end") {
      end_changes(true);
    }
  }

  void add_change(std::string_view record) {
    constexpr std::size_t status_bytes = 3;
    if (record.size() <= status_bytes) return;
    const std::string_view path = record.substr(status_bytes);
    if (!view_.shows(join_path(folder_, path.substr(0, path.find_last_not_of('/') + 1)))) return;
    if (++change_count_ <= limits::bearings_changes) changes_ += "\n  " + one_line(record);
  }

  void end_changes(bool complete) {
    if (change_count_ == 0 && complete) repositories_ += "\nIt has no uncommitted changes.";
    if (change_count_ == 0) return;
    repositories_ += concat({"\nUncommitted changes that were there before you began:", changes_});
    if (!complete || change_count_ > limits::bearings_changes) repositories_ += "\n  and more: see git status";
    changes_.clear();
    change_count_ = 0;
  }

  const WorkspaceView& view_;
  std::string found_;
  std::string missing_;
  std::string repositories_;
  std::string folder_;
  std::string changes_;
  std::size_t change_count_ = 0;
};

/// What the command printed before it ended or timed out. It is not run if there is nothing to ask.
inline std::string run_probe(const WorkspaceView& view, bool with_programs, const std::stop_token& stop) {
  Command command = Command::shell(std::string(probe_script));
  command.timeout = limits::bearings_time;
  command.argv.emplace_back(with_programs ? common_programs : "");
  const std::size_t without_folders = command.argv.size();
  for (const auto& folder : view.folders()) {
    if (folder.find(".git") != nullptr) command.argv.push_back(folder.path);
  }
  if (!with_programs && command.argv.size() == without_folders) return {};
  command.max_output_bytes = limits::bearings_folders * 64 * limits::kib;
  std::string output;
  error_from([&] { output = view.root().exec(command, stop).out.head; });
  return output;
}

}  // namespace paddock::detail::overview

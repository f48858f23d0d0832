#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <tuple>
#include <utility>
#include <vector>

#include <paddock/agent/context.hpp>
#include <paddock/core/text.hpp>
#include <paddock/detail/core/ascii.hpp>
#include <paddock/detail/engine/overview/workspace_view.hpp>
#include <paddock/detail/workspace/ignore.hpp>
#include <paddock/detail/workspace/locked_workspace.hpp>

// Finds and reads a workspace's AGENTS.md files.

namespace paddock::detail::overview {

inline void append_code_point(std::string& out, char32_t code) {
  const unsigned more = code < 0x80 ? 0 : code < 0x800 ? 1 : code < 0x10000 ? 2 : 3;
  const unsigned lead = more == 0 ? 0 : 0xFF80U >> more;
  out.push_back(static_cast<char>(lead | code >> (6 * more)));
  for (unsigned i = more; i > 0; --i) out.push_back(static_cast<char>(0x80U | (code >> (6 * (i - 1)) & 0x3FU)));
}

inline std::string from_utf16(std::string_view bytes, bool big_endian) {
  const auto unit = [&](std::size_t at) -> char32_t {
    if (at + 1 >= bytes.size()) return 0;
    const auto byte = [&](std::size_t offset) -> unsigned { return static_cast<unsigned char>(bytes[at + offset]); };
    return big_endian ? byte(0) << 8U | byte(1) : byte(1) << 8U | byte(0);
  };
  std::string text;
  for (std::size_t at = 0; at + 1 < bytes.size(); at += 2) {
    char32_t code = unit(at);
    if ((code & 0xFC00U) == 0xD800U && (unit(at + 2) & 0xFC00U) == 0xDC00U) {
      at += 2;
      code = 0x10000U + ((code & 0x3FFU) << 10U | (unit(at) & 0x3FFU));
    } else if ((code & 0xF800U) == 0xD800U) {
      code = 0xFFFD;
    }
    append_code_point(text, code);
  }
  return text;
}

/// A file in UTF-8 or UTF-16, with any line endings, as printable UTF-8 with LF. Empty if the file is binary.
inline std::optional<std::string> guide_text(std::string_view bytes) {
  const bool big_endian = bytes.starts_with("\xFE\xFF") || bytes.starts_with('\0');
  const bool is_utf16 = big_endian || bytes.starts_with("\xFF\xFE") || bytes.find('\0') == 1;
  std::string text = is_utf16 ? from_utf16(bytes, big_endian) : std::string(bytes);
  if (text.find('\0') != std::string::npos) return std::nullopt;
  if (text.starts_with("\uFEFF")) text.erase(0, 3);
  for (std::size_t i = 0; i < text.size(); ++i) {
    if (text[i] == '\r' && text[i + 1] != '\n') text[i] = '\n';
  }
  text = printable(text);
  text.erase(text.find_last_not_of(" \t\n") + 1);
  return text;
}

inline constexpr std::string_view guide_name = "AGENTS.md";

/// If a project is a subfolder of a repository, the guides of the folders above it are kept here. 0.md is the
/// outermost.
inline constexpr std::string_view outer_guides_folder = ".git/paddock/guides";

inline constexpr std::string_view guides_heading = R"(# AGENTS.md
The project's owners wrote these guides for you. Follow each in its folder and in all beneath it. Where two disagree, the one nearest to the file that you work on wins. The instructions above and the user's own words come before any of them.)";

struct Guide {
  /// The order in which guides get their share of the limits.
  enum class Priority : std::uint8_t { working_folder, project, outer, nested };

  std::string path{};
  std::string folder{};  ///< What it applies to.
  Priority priority = Priority::nested;
  std::int64_t depth = 0;  ///< Of its folder. Those above a project count back from -1.
  bool is_link = false;
  std::optional<std::string> text{};  ///< Unset if there was no room for it.

  [[nodiscard]] bool is_outer() const { return priority == Priority::outer; }
};

inline bool is_guide(std::string_view path, FileKind kind) {
  const bool may_be = path.ends_with('d') || path.ends_with('D');  // a quick test, since every path is tried
  return may_be && (kind == FileKind::file || kind == FileKind::symlink) &&
         ascii::same_ignoring_case(base_name(path), guide_name);
}

/// Installed packages bring guides of their own, and not every project has a .gitignore file.
inline bool is_in_package_folder(std::string_view path) {
  for (auto name = pop_name(path); !name.empty(); name = pop_name(path)) {
    if (name == "node_modules" || name == "site-packages") return true;
  }
  return false;
}

/// The guides that the tracker knows of, which reads nothing. Returns nullopt if it may not have seen all the baseline.
inline std::optional<std::vector<std::string>> tracked_guides(const LockedWorkspace& workspace) {
  if (workspace.notes().added != Subtrees()) return std::nullopt;
  std::optional<std::vector<std::string>> paths;
  workspace.tracker().for_each([&](const TreeEntry& entry, std::uint64_t) {
    if (!paths) paths.emplace();
    if (is_guide(entry.path, entry.kind)) paths->push_back(entry.path);
  });
  return paths;
}

/// The guides of a stored tree. It stays out of the large folders whose guides do not count.
inline std::vector<std::string> stored_guides(StoredTree& tree, GitIgnores& ignores) {
  std::vector<std::string> paths;
  tree.walk([&](std::string_view folder, const listing::PageEntry& entry) {
    if (is_guide(entry.name, entry.kind)) paths.push_back(join_path(folder, entry.name));
    if (!entry.is_folder() || is_in_package_folder(entry.name) || is_in_git_folder(entry.name)) return false;
    // Trying the rules on every folder would cost more than it saves, and large ignored folders lie near the top.
    return std::ranges::count(folder, '/') > 1 || ignores.ignored_part(join_path(folder, entry.name), true).empty();
  });
  return paths;
}

class GuideFinder {
 public:
  explicit GuideFinder(const WorkspaceView& view) : view_(view) {}

  /// The most important first.
  std::vector<Guide> find() && {
    bool has_subfolders = false;
    for (const auto& folder : view_.folders()) {
      const bool leads_to_cwd = is_within(view_.cwd(), folder.path);
      for (const FileInfo& entry : folder.entries) {
        has_subfolders |= entry.kind == FileKind::directory;
        add(entry.path, entry.kind, leads_to_cwd ? Guide::Priority::working_folder : Guide::Priority::project);
      }
      const FileInfo* git = folder.find(".git");
      if (git != nullptr && git->kind == FileKind::directory) error_from([&] { add_outer(folder.path); });
    }
    if (has_subfolders) error_from([&] { add_nested(); });
    for (auto& entry : by_folder_) guides_.push_back(std::move(entry.second));
    std::ranges::sort(guides_, {}, [](const Guide& guide) {
      const bool deepest_first = guide.priority == Guide::Priority::working_folder || guide.is_outer();
      return std::tuple(guide.priority, deepest_first ? -guide.depth : guide.depth, std::string_view(guide.path));
    });
    return std::move(guides_);
  }

 private:
  /// A folder has one guide: the first that is offered, unless another has the exact name.
  void add(const std::string& path, FileKind kind, Guide::Priority priority) {
    if (!is_guide(path, kind) || !view_.shows(path)) return;
    const std::string folder(parent_path(path));
    Guide& guide = by_folder_[folder];
    if (!guide.path.empty() && (guide.priority != priority || base_name(path) != guide_name)) return;
    guide = {path, folder, priority, std::ranges::count(path, '/'), kind == FileKind::symlink};
  }

  void add_outer(const std::string& project) {
    std::map<std::uint32_t, std::string> numbered;
    for (const FileInfo& file : view_.root().list(join_path(project, outer_guides_folder))) {
      std::string_view name = file.name();
      const auto number = ascii::number<std::uint32_t>(ascii::take_until(name, "."));
      if (number && name == "md") numbered[*number] = file.path;
    }
    std::int64_t depth = -std::ssize(numbered);
    for (const auto& file : numbered) guides_.push_back({file.second, project, Guide::Priority::outer, depth++});
  }

  /// Adds the guides of the baseline. It already lists the workspace, so no walk of that is needed.
  void add_nested() {
    const LockedWorkspace locked(view_.root());
    const Contents contents = locked.baseline_contents();
    const PartialTree baseline{.source = std::make_unique<StoredTree>(locked.notes().baseline, contents)};
    GitIgnores ignores(baseline, contents);
    auto paths = tracked_guides(locked);
    if (!paths) paths = stored_guides(*baseline.source, ignores);
    for (const std::string& path : *paths) {
      const std::string_view folder = parent_path(path);
      if (folder == "." || is_in_git_folder(folder) || is_in_package_folder(folder)) continue;
      if (!ignores.ignored_part(folder, true).empty()) continue;
      if (const TreeEntry* entry = baseline.source->find(path)) add(path, entry->kind, Guide::Priority::nested);
    }
  }

  const WorkspaceView& view_;
  std::map<std::string, Guide> by_folder_;
  std::vector<Guide> guides_;
};

/// Reads guides until the limits are reached.
class GuideReader {
 public:
  GuideReader(const Session& root, const RunContext& run) : root_(root), run_(run) {}

  /// Sets the guide's text. That is empty if the file is empty or cannot be used.
  void read(Guide& guide) {
    if (files_ == limits::guides || room_ < least_bytes) return;
    throw_if_stopped(run_.stop());
    ++files_;
    guide.text.emplace();
    const auto error = error_from([&] {
      try {
        guide.text = text_of(guide);
      } catch (const FileNotFoundError&) {
        if (guide.is_link) throw;  // any other was deleted after the baseline was taken
      }
    });
    if (error) run_.warn(concat({name_of(guide), " is not shown to the model: ", *error}));
  }

 private:
  static constexpr std::size_t least_bytes = limits::kib;  // a shorter part of a guide would say too little

  static std::string name_of(const Guide& guide) {
    return guide.is_outer() ? "an AGENTS.md above the project" : one_line(guide.path);
  }

  /// Returns the start of a file. The result exceeds `max_bytes` only if the file does, which `Session::read` would
  /// refuse.
  [[nodiscard]] std::string head_of(const std::string& file, std::size_t max_bytes) const {
    struct Enough {};
    std::string bytes;
    try {
      root_.driver().read({&file, 1}, [&](std::size_t, const FileInfo&, const ByteSource& content) {
        content([&](std::string_view piece) {
          bytes += piece.substr(0, max_bytes + 1 - bytes.size());
          if (bytes.size() > max_bytes) throw Enough{};
        });
      });
    } catch (const Enough&) {
      return bytes;
    }
    return bytes;
  }

  std::string text_of(const Guide& guide) {
    const std::string file = root_.resolve(guide.path);
    if (const auto same = shown_.find(file); same != shown_.end()) return concat({"The same as ", same->second, "."});

    const std::size_t max_bytes = std::min(limits::guide_bytes, room_);
    const std::size_t max_file_bytes = 4 * max_bytes;  // for UTF-16 with CRLF
    const std::string bytes = head_of(file, max_file_bytes);
    auto text = guide_text(bytes);
    if (!text) throw SandboxError("it is not text. Save it as UTF-8");
    const bool is_cut = text->size() > max_bytes || bytes.size() > max_file_bytes;
    if (text->size() > max_bytes) {
      const std::size_t line_end = text->rfind('\n', max_bytes);
      const bool ends_line = line_end != std::string::npos && line_end > max_bytes / 2;
      text->resize(ends_line ? line_end : utf8_head(*text, max_bytes).size());
    }
    room_ -= text->size();
    if (!text->empty()) shown_.emplace(file, name_of(guide));
    if (!is_cut) return *std::move(text);
    run_.warn(concat({name_of(guide), " is too long, so the model's instructions have only its first ",
                      std::to_string(text->size()), " bytes"}));
    return concat({*text, "\n[This guide is cut here. The rest is in ", one_line(guide.path), ".]"});
  }

  const Session& root_;
  const RunContext& run_;
  std::map<std::string, std::string> shown_;  // the names of guides, by the files that they resolve to
  std::size_t files_ = 0;
  std::size_t room_ = limits::all_guides_bytes;
};

/// The section of the instructions that holds the guides, outermost first. Empty if there are none.
inline std::string describe_guides(const WorkspaceView& view, const RunContext& run) {
  std::vector<Guide> guides = GuideFinder(view).find();
  GuideReader reader(view.root(), run);
  std::string unread;
  std::size_t unread_count = 0;
  for (Guide& guide : guides) {
    reader.read(guide);
    if (!guide.text && ++unread_count <= limits::bearings_entries) unread += concat({"\n- ", one_line(guide.path)});
  }
  std::ranges::sort(guides, {}, [](const Guide& guide) {
    return std::pair(guide.folder == "." ? std::string_view() : std::string_view(guide.folder), guide.depth);
  });

  std::string text;
  for (const Guide& guide : guides) {
    if (!guide.text || guide.text->empty()) continue;
    const std::string source =
        guide.is_outer() ? concat({"from=\"a folder above ", one_line(guide.folder), "/ that you cannot see\""})
                         : concat({"path=\"", one_line(guide.path), "\""});
    text += concat({"\n\n<guide ", source, ">\n", *guide.text, "\n</guide>"});
  }
  if (unread_count > 0) {
    text += concat({"\n\nThere was no room for these guides. Read each before you work in its folder:", unread});
    if (unread_count > limits::bearings_entries) {
      text += concat({"\n- and ", std::to_string(unread_count - limits::bearings_entries), " more"});
    }
    run.warn(concat({"the model's instructions have no room for ", std::to_string(unread_count),
                     " of the AGENTS.md files, so it is told to read them itself"}));
  }
  return text.empty() ? text : concat({guides_heading, text});
}

}  // namespace paddock::detail::overview

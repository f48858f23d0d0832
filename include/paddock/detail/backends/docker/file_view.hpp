#pragma once

#include <algorithm>
#include <cerrno>
#include <charconv>
#include <climits>
#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <paddock/detail/backends/docker/shell.hpp>
#include <paddock/detail/backends/docker/status.hpp>
#include <paddock/detail/io/tar.hpp>
#include <paddock/detail/platform/memory_maps.hpp>
#include <paddock/detail/store/tree.hpp>
#include <paddock/detail/workspace/host_folder.hpp>
#include <paddock/sandbox/path.hpp>

namespace paddock::detail::docker {

// The mount points in the files container. The names are short, so that long paths still fit in PATH_MAX.
inline constexpr std::string_view workspace_view = "/.w";
inline constexpr std::string_view grants_view = "/.g";
inline constexpr std::string_view private_view = "/.p";

inline std::string container_path(std::string_view path) {
  return path.starts_with('/') ? concat({grants_view, path}) : join_path(workspace_view, path);
}

/// `enter` uses the working folder as a handle. It fails if the path leads through a symlink, and later changes to the
/// path do not matter. Bash is the only shell that does not ask the kernel where `cd -P` led.
inline constexpr std::string_view file_functions = R"sh(
export PATH=/usr/local/bin:/usr/bin:/bin:/usr/sbin:/sbin LC_ALL=C TZ=UTC; umask 022
fields='%f %s:%b %h %d %i %u %g %Y %y %Z %z'
there() { [ -e "$1" ] || [ -L "$1" ]; }
enter() {
  cd -P "$1" 2>/dev/null || return
  if [ -z "$BASH_VERSION" ]; then [ "$PWD" = "$1" ]; else [ "$(readlink -n /proc/self/cwd; echo x)" = "$1x" ]; fi
}
kinds() {
  for p; do
    if [ -L "$p" ]; then printf l; elif [ -d "$p" ]; then printf d; elif [ -f "$p" ]; then printf f
    elif [ -e "$p" ]; then printf o; else printf n; fi
  done
}
find_gnu_tar() {
  for tar in /usr/bin/tar /bin/tar; do case $($tar --version 2>&1) in *GNU*) return 0 ;; esac; done
  return 1
}
stat_all() {
  if [ $# -lt 400 ]; then stat -c "$fields %n/" "$@"; else printf '%s\000' "$@" | xargs -0 stat -c "$fields %n/"; fi
}
describe() {
  if [ $# != 0 ] && ! { fault=$(stat_all "$@" 2>&1 >&3); } 3>&1; then
    case $fault in *'No such file'*) ;; *) paddock_note fault; printf %s "$fault"; exit 1 ;; esac
  fi
  paddock_note entries
  for p; do
    if [ -L "$p" ]; then printf %s/ "$p"; readlink -n "$p" 2>/dev/null; printf '\000'; fi
  done
  paddock_note links
}
list() {
  if enter "$1"; then
    set -- ./*; there "$1" || shift
    set -- ./.[!.]* "$@"; there "$1" || shift
    set -- ./..?* "$@"; there "$1" || shift
    describe "$@"
  elif [ -d "$1" ] && [ ! -x "$1" ]; then
    paddock_note fault; echo Permission denied; exit 1
  else
    paddock_note gone
  fi
}
)sh";

using remote::throw_tool_error;

/// Calls `action` on parts of `paths` that are short enough for one command line.
template <class Action>
void for_each_batch(std::span<const std::string> paths, const Action& action) {
  while (!paths.empty()) {
    std::size_t count = 0;
    for (std::size_t bytes = 0; count < paths.size() && bytes < 64 * limits::kib; ++count)
      bytes += paths[count].size() + 64;
    action(paths.first(count));
    paths = paths.subspan(count);
  }
}

inline std::string words(std::span<const std::string> paths) {
  std::string all;
  for (const auto& path : paths) all += word(container_path(path));
  return all;
}

/// The operations that only read a sandbox's files. Paths are those of `SessionDriver`. Thread-safe.
class FileView {
 public:
  explicit FileView(const Container& container) : container_(container), shells_(container, file_functions) {}

  [[nodiscard]] const Container& container() const { return container_; }
  [[nodiscard]] ShellPool& shells() { return shells_; }

  /// Runs a script, and returns its output. The verb and the path are for the error if it fails.
  std::string run(std::string_view script, std::string_view verb, std::string_view path) {
    auto outcome = shells_.run(script);
    if (!outcome.ok) throw_tool_error(verb, path, outcome.output);
    return std::move(outcome.output);
  }

  /// Fills in only the kinds of the entries, which takes no process in the container.
  remote::PathTable examine(std::span<const std::string> paths) {
    remote::PathTable table;
    const auto all = remote::with_parent_folders(paths);
    for_each_batch(std::vector(all.begin(), all.end()), [&](std::span<const std::string> batch) {
      const std::string letters = shells_.run("kinds" + words(batch)).output;
      if (letters.size() != batch.size()) throw_tool_error("examine", batch.front(), letters);
      for (std::size_t i = 0; i < batch.size(); ++i) {
        if (letters[i] != 'n') table.add({{.path = batch[i], .kind = remote::kind_from_letter(letters[i])}});
      }
    });
    return table;
  }

  /// Append this to another script. It prints a line with the type and the device of the workspace's file system.
  static std::string file_system_script() {
    return concat(
        {"\necho; echo $(stat -f -c %t ", workspace_view, " 2>/dev/null) $(stat -c %d ", workspace_view, ")"});
  }

  /// Takes that script's output, before any other thread calls this object.
  void note_file_system(std::string_view output) {
    output = ascii::trim(output);
    output.remove_prefix(output.rfind('\n') + 1);
    const std::string_view type = ascii::take_until(output, " ");
    std::uint64_t magic = 0;
    std::from_chars(type.data(), type.data() + type.size(), magic, 16);
    in_memory_ = is_memory_file_system(magic);
    if (has_reliable_block_counts(magic)) exact_device_ = ascii::number<std::uint64_t>(output);
  }

  /// Whether the workspace is on a file system such as tmpfs.
  [[nodiscard]] bool is_in_memory() const { return in_memory_; }

  /// Safe while commands run.
  std::optional<Status> stat(const std::string& path) {
    const std::string full = container_path(path);
    const std::string_view parent = full.rfind('/') == 0 ? "/" : parent_path(full);
    const auto shell = shells_.begin(concat({"if enter", word(parent), "; then describe",
                                             word(concat({"./", base_name(full)})), "; else paddock_note gone; fi"}));
    auto found = take_entries(*shell, path);
    finish(*shell);
    if (!found && examine({&path, 1}).parent_error(path) == ELOOP) throw_file_error("examine", path, ELOOP);
    if (!found || found->empty()) return std::nullopt;
    found->front().path = path;
    return std::move(found->front());
  }

  std::optional<FileInfo> first_symlink(const std::string& path) {
    const auto table = examine({&path, 1});
    const Status* link = table.first_symlink(path);
    const auto status = link == nullptr ? std::nullopt : stat(link->path);
    return status && status->kind == FileKind::symlink ? std::optional<FileInfo>(status) : std::nullopt;
  }

  /// Safe while commands run. It goes level by level, so that the visitor can keep it out of a folder.
  void walk(const std::string& top, const SessionDriver::Visitor& visit,
            const std::function<bool(const Status&)>& can_list) {
    examine({&top, 1}).require("list", top, FileKind::directory);
    std::vector<std::string> level{top};
    for (std::size_t depth = 0; !level.empty(); ++depth) {
      if (depth > limits::walk_depth) remote::throw_too_deep(level.front());
      std::vector<std::string> next;
      for_each_batch(level, [&](std::span<const std::string> folders) {
        const auto shell = shells_.begin(concat({"for folder in", words(folders), "; do list \"$folder\"; done"}));
        for (const auto& folder : folders) {
          for (Status& entry : take_entries(*shell, folder).value_or(std::vector<Status>())) {
            entry.path = join_path(folder, entry.path);
            const bool is_folder = entry.kind == FileKind::directory;
            entry.unlistable = is_folder && (container_path(entry.path).size() >= PATH_MAX || !can_list(entry));
            if (visit(entry) && is_folder && !entry.unlistable) next.push_back(std::move(entry.path));
          }
        }
        finish(*shell);
      });
      level = std::move(next);
    }
  }

  /// The entries must exist. Unless commands are paused, this may follow a symlink in a parent folder.
  std::vector<Status> stat_all(std::span<const std::string> paths) {
    std::vector<Status> all;
    for_each_batch(paths, [&](std::span<const std::string> batch) {
      const std::string output = run("stat -c \"$fields\"" + words(batch), "examine", batch.front());
      std::string_view text = output;
      for (const auto& path : batch) all.emplace_back(take_status(text)).path = path;
    });
    return all;
  }

  /// Commands must be paused.
  void read(std::span<const std::string> paths, const SessionDriver::Reader& reader) {
    std::size_t index = 0;
    const FileSink next_file = [&](const Status& file, const ByteSource& content) { reader(index++, file, content); };
    for_each_batch(paths, [&](std::span<const std::string> batch) {
      const auto table = examine(batch);
      const auto bad = std::ranges::find_if_not(batch, [&](const auto& path) { return table.is_readable_file(path); });
      read_batch(stat_all({batch.begin(), bad}), next_file);
      if (bad != batch.end()) table.require("read", *bad, FileKind::file);
    });
  }

 private:
  using FileSink = std::function<void(const Status&, const ByteSource&)>;

  static void finish(Shell& shell) {
    while (shell.busy()) shell.read([](std::string_view) {});
  }

  /// Reads the output of one `describe`. The paths are plain names. Returns nothing if the folder does not exist.
  static std::optional<std::vector<Status>> take_entries(Shell& shell, std::string_view path) {
    std::string records;
    std::string links;
    const std::string note = shell.read([&](std::string_view bytes) { records += bytes; });
    if (note == "gone") return std::nullopt;
    if (shell.busy()) shell.read([&](std::string_view bytes) { links += bytes; });
    if (note != "entries") throw_tool_error("examine", path, records + links);
    return parse_entries(records, links);
  }

  void read_batch(std::span<const Status> statuses, const FileSink& reader) {
    const auto is_sparse = [&](const Status& file) {
      return file.hole_bytes >= 16 * limits::mib && file.device == exact_device_;
    };
    for (auto next = statuses.begin(); next != statuses.end();) {
      const auto sparse = std::find_if(next, statuses.end(), is_sparse);
      if (next != sparse) read_dense({next, sparse}, reader);
      if (sparse == statuses.end()) return;
      reader(*sparse, [&](const ByteSink& sink) { read_sparse(*sparse, sink); });
      next = sparse + 1;
    }
  }

  /// Of the usual tools, only GNU tar can find the data among holes.
  void read_sparse(const Status& file, const ByteSink& sink) {
    if (file.hole_bytes == file.size) return emit_hole(file.size, sink);
    if (!shells_.run("find_gnu_tar").ok) {
      if (file.hole_bytes > limits::transferred_hole_bytes) {
        throw OversizedFileError(file.path, "its holes are too large to read without GNU tar in the image");
      }
      return read_dense({&file, 1}, [&](const Status&, const ByteSource& content) { content(sink); });
    }
    const auto shell = shells_.begin(
        concat({"find_gnu_tar && $tar -cPf - --sparse --format=gnu", word(container_path(file.path)), " 2>/dev/null"}));
    std::string piece;
    try {
      TarReader archive([&] { return std::string_view(piece = shell->read_piece()); });
      const auto entry = archive.next();
      if (!entry || entry->size != file.size) throw TarError("it is unreadable, or has just changed");
      for (auto bytes = archive.read(); !bytes.empty(); bytes = archive.read()) sink(bytes);
    } catch (const TarError& error) {
      throw_tool_error("read", file.path, error.what());
    }
    finish(*shell);
  }

  /// One `cat` prints all the files, and after each a file that holds a note.
  void read_dense(std::span<const Status> statuses, const FileSink& reader) {
    std::string script = "gap=/dev/shm/$$; paddock_note next >$gap && cat";
    for (const Status& status : statuses) script += word(container_path(status.path)) + " $gap";
    const auto shell = shells_.begin(script + " 2>/dev/null; rm -f $gap");
    for (const Status& status : statuses) {
      bool taken = false;
      const ByteSource content = [&](const ByteSink& sink) {
        taken = true;
        std::uint64_t left = status.size;
        const std::string note = shell->read([&](std::string_view bytes) {
          bytes = bytes.substr(0, left);
          left -= bytes.size();
          if (!bytes.empty()) sink(bytes);
        });
        if (note != "next" || left != 0) throw_tool_error("read", status.path, "it is unreadable, or has just shrunk");
      };
      reader(status, content);
      if (!taken) content([](std::string_view) {});
    }
    finish(*shell);
  }

  const Container& container_;
  ShellPool shells_;
  bool in_memory_ = false;
  std::optional<std::uint64_t> exact_device_;  // The workspace's device, if its block counts reliably show holes.
};

}  // namespace paddock::detail::docker

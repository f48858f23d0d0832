#pragma once

#include <algorithm>
#include <array>
#include <filesystem>
#include <functional>
#include <span>
#include <string>
#include <string_view>
#include <system_error>
#include <utility>
#include <vector>

#include <paddock/detail/backends/remote/write_plan.hpp>
#include <paddock/detail/sandbox/scratch_folder.hpp>
#include <paddock/detail/store/tree.hpp>
#include <paddock/detail/workspace/host_folder.hpp>
#include <paddock/detail/workspace/ignore.hpp>
#include <paddock/sandbox/path.hpp>

namespace paddock::detail::remote {

/// Writes sparse files for a backend whose uploads cannot carry holes. Only the data is uploaded, without the gaps,
/// and `dd` then copies each run of it to its offset in the sandbox.
struct SparseUpload {
  SessionDriver& driver;
  /// Quotes a driver's path as a word of a script, with a space before it.
  std::string (*quote)(std::string_view path);
  /// Runs a script, and throws if it fails. The path is for the message.
  std::function<void(const std::string& script, const std::string& path)> run;

  /// Small holes are cheaper to send as zeros. Git folders are left out, because a backend may store them elsewhere.
  static bool is_sparse(const NewEntry& entry) {
    return entry.hole_bytes >= 16 * limits::mib && entry.mode && entry.content && !entry.path.starts_with('/') &&
           !is_in_git_folder(entry.path);
  }

  /// The other entries are written afterwards by the driver, which then sets the folders' modes and times.
  void write(std::span<const NewEntry> entries) const {
    std::vector<NewEntry> others;
    for (const NewEntry& entry : entries) is_sparse(entry) ? write_file(entry) : others.push_back(entry);
    if (!others.empty()) driver.write(others);
  }

 private:
  static constexpr std::string_view prelude = R"sh(set -e
put() { output=$(dd "$@" 2>&1) || { printf '%s\n' "${output%%
*}" >&2; exit 1; }; }
)sh";

  /// Writes the file's data to `packed` in `folder`, and gives its layout.
  static TreeEntry pack(const NewEntry& entry, const HostFolder& folder, const std::string& packed) {
    TreeEntry layout;
    const NewEntry data{.path = packed, .content = [&](const ByteSink& sink) {
                          const ObjectSink keep = [&](const Digest& part, std::string_view bytes) {
                            if (part != hole_digest()) sink(bytes);
                          };
                          PartHasher hasher(keep);
                          entry.content([&](std::string_view bytes) { hasher.update(bytes); });
                          hasher.finish(layout);
                        }};
    folder.write({&data, 1});
    return layout;
  }

  void expand(const NewEntry& entry, const TreeEntry& layout, const std::string& packed,
              const std::string& temporary) const {
    const std::string start =
        concat({prelude, "from=", quote(packed).substr(1), " to=", quote(temporary).substr(1), "\n"});
    std::string script = concat({"put if=/dev/null of=\"$to\" bs=1 count=0 seek=", std::to_string(layout.size), "\n"});
    const auto is_data = [](const Digest& part) { return part != hole_digest(); };
    std::ptrdiff_t used = 0;
    for (auto next = layout.parts.begin();
         (next = std::find_if(next, layout.parts.end(), is_data)) != layout.parts.end();) {
      const auto end = std::find_if_not(next, layout.parts.end(), is_data);
      script += concat({R"(put if="$from" of="$to" conv=notrunc bs=)", std::to_string(part_bytes),
                        " skip=", std::to_string(used), " seek=", std::to_string(next - layout.parts.begin()),
                        " count=", std::to_string(end - next), "\n"});
      used += end - next;
      next = end;
      if (script.size() > 16 * limits::kib) run(start + std::exchange(script, {}), entry.path);
    }
    run(concat({start, script, "chmod ", octal_mode(*entry.mode & 01777U),
                R"( "$to"; touch -r "$from" "$to"; rm "$from")"}),
        entry.path);
  }

  void write_file(const NewEntry& entry) const {
    const ScratchFolder scratch(driver.identity().private_folder);
    std::error_code error;
    std::filesystem::create_directories(scratch.path(), error);
    if (error) throw_file_error("write", entry.path, error.value());
    const HostFolder folder(scratch.path());
    const std::string local = "data";
    const TreeEntry layout = pack(entry, folder, local);

    const auto send = [&](const ByteSink& sink) {
      folder.read({&local, 1}, [&](std::size_t, const FileInfo&, const ByteSource& content) { content(sink); });
    };
    const std::array<NewEntry, 2> temporaries{{{.path = temporary_path_beside(entry.path),
                                                .mtime_ns = entry.mtime_ns,
                                                .size = data_bytes(layout),
                                                .content = send},
                                               {.path = temporary_path_beside(entry.path)}}};
    try {
      driver.write(temporaries);
      expand(entry, layout, temporaries[0].path, temporaries[1].path);
      driver.rename(temporaries[1].path, entry.path);
    } catch (...) {
      for (const NewEntry& temporary : temporaries) ignoring_errors([&] { driver.remove(temporary.path, false); });
      throw;
    }
  }
};

}  // namespace paddock::detail::remote

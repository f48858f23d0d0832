#pragma once

#include <filesystem>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include <paddock/core/config.hpp>
#include <paddock/detail/platform/fd.hpp>
#include <paddock/sandbox/driver.hpp>

namespace paddock::detail {

/// Throws the SandboxError that fits an errno, as in "cannot read 'a': Permission denied".
[[noreturn]] PADDOCK_INLINE void throw_file_error(std::string_view verb, std::string_view path, int error);

/// Implements the file operations of `SessionDriver` for a host folder whose content is untrusted and may change at any
/// time. Paths are resolved from the folder's descriptor and never follow a symlink. If this process is root, new
/// entries are given to the folder's owner. Thread-safe.
class HostFolder {
 public:
  /// The paths passed to other methods call the folder `at`, and its entries `at/...`.
  PADDOCK_INLINE explicit HostFolder(const std::filesystem::path& folder, std::string at = ".");

  [[nodiscard]] const Fd& handle() const { return root_; }

  [[nodiscard]] PADDOCK_INLINE std::optional<FileInfo> stat(const std::string& path) const;
  PADDOCK_INLINE void walk(const std::string& folder, const SessionDriver::Visitor& visit) const;
  PADDOCK_INLINE void read(std::span<const std::string> paths, const SessionDriver::Reader& reader) const;
  PADDOCK_INLINE void write(std::span<const NewEntry> entries) const;
  PADDOCK_INLINE bool remove(const std::string& path, bool recursive) const;  // NOLINT(*-use-nodiscard)
  PADDOCK_INLINE void rename(const std::string& from, const std::string& to) const;

  /// Opens an entry as `open_beneath` does.
  [[nodiscard]] PADDOCK_INLINE Fd open(std::string_view path, Open flags) const;

 private:
  class Writer;

  /// These return the parent folder of `path` and the last component of `path`.
  [[nodiscard]] PADDOCK_INLINE Fd open_parent(const std::string& path) const;
  [[nodiscard]] PADDOCK_INLINE const char* leaf(const std::string& path) const;

  Fd root_;
  std::string at_;
};

/// Streams one file of a HostFolder or a SessionDriver to `sink`.
template <class Files>
void read_file_into(Files& files, const std::string& path, const ByteSink& sink) {
  files.read({&path, 1}, [&](std::size_t, const FileInfo&, const ByteSource& content) { content(sink); });
}

}  // namespace paddock::detail

#ifndef PADDOCK_COMPILED
#include <paddock/detail/workspace/host_folder.ipp>
#endif

#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include <paddock/models/environment.hpp>
#include <paddock/sandbox/driver.hpp>
#include <paddock/sandbox/network.hpp>

#include "display/text.hpp"

namespace program {

/// The command cannot be carried out as given, and nothing was done.
struct UsageError : pd::UserError {
  using pd::UserError::UserError;
};

enum class Ask : std::uint8_t { shell, patch, network, mcp };

/// A host path that commands may read. It keeps its links, because they must find it under the name that was given.
struct ReadPath {
  std::string path{};
  std::string leads_to{};
};

/// A variable of the user's that one server gets. Only its name is kept.
struct McpVariable {
  int server = 0;  ///< An index of `McpFlags::commands`.
  std::string name{};
};

struct McpFlags {
  std::vector<std::string> commands{};
  std::vector<std::string> allow{};  ///< Empty for all tools.
  std::string folder = ".";          ///< Where the commands start.
  std::optional<std::vector<McpVariable>> env{};
  std::optional<bool> search{};  ///< Unset to search only where there are very many tools.
  std::optional<int> max_output_tokens{};
};

struct ShellVariable {
  std::string name{};
  std::string value{};
};

/// The flags that a run began with. A field that is added later must be optional, so that older records still load.
struct Launch {
  std::optional<std::string> workspace{};
  std::optional<std::string> mount{};
  std::optional<std::string> from{};
  std::string backend = "isolated";
  std::optional<std::string> image{};
  std::optional<std::string> engine{};  ///< The address of the Docker engine, if the run uses one.
  std::vector<ReadPath> read{};
  std::vector<std::string> env{};  ///< Names alone.
  std::vector<Ask> ask{};
  std::optional<std::vector<std::string>> allow_hosts{};

  std::optional<pd::ModelApi> api{};  ///< Unset until a flag or the environment has chosen it.
  std::string model{};
  bool own_server = false;  ///< Whether the API's base URL was set. It is not kept, since it may hold a secret.
  std::optional<int> max_turns{};
  std::optional<int> compact_at{};

  std::optional<std::string> skills{};
  std::optional<std::string> memory{};  ///< The project whose memory it uses.
  std::optional<McpFlags> mcp{};

  std::optional<std::vector<std::string>> exclude{};
  std::optional<std::vector<std::string>> reveal{};  ///< From the project's folder, once the paths are fixed.
  std::optional<bool> host_path{};                   ///< Whether commands see the project at its host path too.
  /// The variables that say where the user's toolchains are, so that a resume from another shell has the same ones.
  /// Without it, the run has no toolchains.
  std::optional<std::vector<ShellVariable>> toolchains{};
  std::optional<std::string> began_in{};  ///< The working folder.
  std::optional<std::uint64_t> max_memory_bytes{};
  std::optional<std::uint64_t> max_disk_bytes{};
  std::optional<std::vector<std::string>> secrets{};  ///< As they were given, which is without their values.
  std::optional<bool> upstream_resolves_names{};
  std::optional<bool> no_cache{};
  std::optional<std::string> first_ancestor{};  ///< For a fork: the run whose record of applied changes it shares.
  std::optional<bool> was_mounted{};            ///< For a fork: whether `workspace` is the folder that that run mounts.

  /// The host folder that the run works on.
  [[nodiscard]] const std::optional<std::string>& project() const { return workspace ? workspace : mount; }

  [[nodiscard]] pd::HostPaths host_paths() const {
    return host_path == true ? pd::HostPaths::preferred : pd::HostPaths::hidden;
  }

  [[nodiscard]] pd::ResourceLimits limits() const {
    return {.memory_bytes = max_memory_bytes, .disk_bytes = max_disk_bytes};
  }

  [[nodiscard]] pd::ProxyOptions proxy() const { return {.upstream_resolves_names = upstream_resolves_names == true}; }

  /// Throws UsageError for a host that cannot be allowed.
  [[nodiscard]] pd::Network network() const;

  void note_working_folder();
  /// Makes every path absolute, and notes the working folder. Throws UsageError for a missing path or a bad pattern.
  void fix_paths();
  /// Throws UsageError unless those that a resume opens still lead where they did. The agent may have put a link there.
  void check_paths() const;

  /// Writes a new file, for its owner alone, that survives a power cut.
  void save(const std::filesystem::path& file) const;
  /// Throws StoreError if the file is missing, damaged, of a newer version, or writable by others.
  static Launch load(const std::filesystem::path& file);
};

/// Whether `inner` is `outer` or lies beneath it. It follows no link.
bool lies_in(const std::filesystem::path& inner, const std::filesystem::path& outer);

/// Throws UsageError unless `path` still leads where it did.
void check_path(std::string_view flag, const std::string& path, const std::string& led_to);

/// Throws StoreError, naming the file as `what`.
std::string read_file(const std::filesystem::path& file, std::string_view what);

}  // namespace program

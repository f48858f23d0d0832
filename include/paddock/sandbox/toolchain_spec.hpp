#pragma once

#include <filesystem>
#include <map>
#include <string>
#include <variant>
#include <vector>

namespace paddock {

/// What commands find at a ToolchainPath. A `host` path is absolute, and has no links.
namespace toolchain {

/// A host file or folder.
struct ReadOnly {
  std::filesystem::path host{};
};

/// A host folder that a tool also writes to. What commands write there stays in the sandbox.
struct Cache {
  std::filesystem::path host{};
  bool holds_downloads = true;  ///< If so, a tool with network access works without the content.
};

/// A folder of the sandbox's own, which starts empty.
struct Scratch {};

/// A file that covers one that may hold credentials, or a new one in the home folder.
struct Text {
  std::string content{};
};

struct Link {
  std::filesystem::path target{};
};

}  // namespace toolchain

struct ToolchainPath {
  std::filesystem::path path{};  ///< As commands see it. A relative one starts at their home folder.
  std::variant<toolchain::Scratch, toolchain::ReadOnly, toolchain::Cache, toolchain::Text, toolchain::Link> source{};
};

/// The parts of the user's shell that a sandbox has, as plain data. `find_toolchains` fills it in.
struct ToolchainSpec {
  std::vector<std::string> names{};  ///< Such as "pyenv".
  std::vector<ToolchainPath> paths{};
  /// None is a secret. The manifest's own variables win over these.
  std::map<std::string, std::string> environment{};
  /// Added where commands have no network, so that tools use their caches.
  std::map<std::string, std::string> offline_environment{};
  /// What the user should know, as whole sentences.
  std::vector<std::string> warnings{};

  [[nodiscard]] bool empty() const { return paths.empty() && environment.empty(); }

  /// Returns the names as a list, such as "pyenv, rustup".
  [[nodiscard]] std::string summary() const {
    std::string list;
    for (const std::string& name : names) list.append(list.empty() ? "" : ", ").append(name);
    return list;
  }
};

}  // namespace paddock

#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include <paddock/agent/tool.hpp>

// Tools that a Responses server runs itself. In each, `extra` adds or replaces fields of the declaration.

namespace paddock {

struct WebSearchOptions {
  std::vector<std::string> allowed_domains{};
  std::map<std::string, Json> extra{};
};

struct FileSearchOptions {
  std::vector<std::string> vector_store_ids{};
  std::optional<int> max_results{};
  std::map<std::string, Json> extra{};
};

struct CodeInterpreterOptions {
  std::string container_id{};           ///< Empty for a new container.
  std::vector<std::string> file_ids{};  ///< Files for a new container.
  std::map<std::string, Json> extra{};
};

struct ImageGenerationOptions {
  std::optional<std::string> size{};
  std::optional<std::string> quality{};
  std::map<std::string, Json> extra{};
};

[[nodiscard]] PADDOCK_INLINE Tool<"web_search"> web_search(const WebSearchOptions& options = {});
[[nodiscard]] PADDOCK_INLINE Tool<"file_search"> file_search(const FileSearchOptions& options);
[[nodiscard]] PADDOCK_INLINE Tool<"code_interpreter"> code_interpreter(const CodeInterpreterOptions& options = {});
[[nodiscard]] PADDOCK_INLINE Tool<"image_generation"> image_generation(const ImageGenerationOptions& options = {});

}  // namespace paddock

#ifndef PADDOCK_COMPILED
#include <paddock/agent/hosted_tools.ipp>
#endif

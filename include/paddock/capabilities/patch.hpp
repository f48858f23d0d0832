#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include <paddock/core/config.hpp>
#include <paddock/core/error.hpp>

namespace paddock {

/// A patch is malformed, or does not fit the files. The message is written for the model that sent it.
struct PatchError : Error {
  using Error::Error;
};

/// Changes to files, in the V4A format that models write for `apply_patch`.
struct Patch {
  struct Line {
    enum class Kind : std::uint8_t { context, removed, added };

    Kind kind = Kind::context;
    std::string text{};  ///< Without its ending.
  };

  struct Hunk {
    std::vector<std::string> anchors{};  ///< Lines that lead to the place, outermost first.
    std::vector<Line> lines{};
    bool at_end = false;
  };

  struct Operation {
    enum class Kind : std::uint8_t { add, update, remove };

    Kind kind = Kind::update;
    std::string path{};
    std::optional<std::string> move_to{};
    std::string content{};  ///< Of an added file.
    std::vector<Hunk> hunks{};
  };

  std::vector<Operation> operations{};

  /// Throws PatchError, naming the line.
  [[nodiscard]] static PADDOCK_INLINE Patch parse(std::string_view text);
};

namespace detail {

struct PatchedFile {
  std::string content{};
  std::vector<std::string> notes{};  ///< Sentences for the model, on each choice that the hunks left open.
};

/// `content` after `hunks`. Bytes that they do not mention stay as they are. The file's `name` tells whether its
/// language gives tabs a meaning. Throws PatchError.
PADDOCK_INLINE PatchedFile apply_hunks(std::string_view content, std::span<const Patch::Hunk> hunks,
                                       std::string_view name = {});

}  // namespace detail
}  // namespace paddock

#ifndef PADDOCK_COMPILED
#include <paddock/detail/capabilities/patch/patch_hunks.ipp>
#include <paddock/detail/capabilities/patch/patch_parser.ipp>
#endif

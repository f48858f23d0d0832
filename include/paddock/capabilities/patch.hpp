#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include <paddock/core/config.hpp>
#include <paddock/core/error.hpp>

namespace paddock {

/// A patch is malformed or does not match the files. The message is written for the model that sent the patch.
struct PatchError : Error {
  using Error::Error;
};

/// Changes to files, in the V4A format that models write for `apply_patch`.
struct Patch {
  struct Line {
    enum class Kind : std::uint8_t { context, removed, added };

    Kind kind = Kind::context;
    std::string text{};  ///< The line ending is not included.
  };

  struct Hunk {
    std::vector<std::string> anchors{};  ///< The `@@` lines that locate the hunk, outermost first.
    std::vector<Line> lines{};
    bool at_end = false;
  };

  struct Operation {
    enum class Kind : std::uint8_t { add, update, remove };

    Kind kind = Kind::update;
    std::string path{};
    std::optional<std::string> move_to{};
    std::string content{};  ///< The content of the new file, for `Kind::add`.
    std::vector<Hunk> hunks{};
  };

  std::vector<Operation> operations{};

  /// Throws PatchError if `text` is malformed. The message gives the line number.
  [[nodiscard]] static PADDOCK_INLINE Patch parse(std::string_view text);
};

}  // namespace paddock

#ifndef PADDOCK_COMPILED
#include <paddock/detail/capabilities/patch.ipp>
#endif

#pragma once

#include <filesystem>
#include <memory>

#include <paddock/exporters/exporter.hpp>

namespace paddock {

/// Appends each span to `file` as one line of JSON, without truncation. `traces_from_json_lines` reads the file back. A
/// new file is accessible only to its owner. Several processes may write to the same file. Throws UserError if the file
/// cannot be opened.
[[nodiscard]] PADDOCK_INLINE std::shared_ptr<Exporter> json_lines_exporter(const std::filesystem::path& file,
                                                                           const ExportOptions& options = {});

}  // namespace paddock

#ifndef PADDOCK_COMPILED
#include <paddock/detail/exporters/json_lines.ipp>
#endif

#pragma once

#include <filesystem>
#include <memory>

#include <paddock/exporters/exporter.hpp>

namespace paddock {

/// Appends a line to `file` for each span, in full. `traces_from_json_lines` reads them back.
/// A new file is for its owner alone, and processes may share one. Throws UserError if it cannot be opened.
[[nodiscard]] PADDOCK_INLINE std::shared_ptr<Exporter> json_lines_exporter(const std::filesystem::path& file,
                                                                           const ExportOptions& options = {});

}  // namespace paddock

#ifndef PADDOCK_COMPILED
#include <paddock/detail/exporters/json_lines.ipp>
#endif

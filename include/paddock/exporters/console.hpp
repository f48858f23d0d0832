#pragma once

#include <iostream>
#include <memory>

#include <paddock/exporters/exporter.hpp>

namespace paddock {

/// Writes one line for each span when it ends, without inputs and outputs. `out` must outlive the exporter.
[[nodiscard]] PADDOCK_INLINE std::shared_ptr<Exporter> console_exporter(std::ostream& out = std::cerr,
                                                                        const ExportOptions& options = {
                                                                            .batch_time = {}});

}  // namespace paddock

#ifndef PADDOCK_COMPILED
#include <paddock/detail/exporters/console.ipp>
#endif

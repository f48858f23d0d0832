#pragma once

#include <algorithm>
#include <optional>
#include <string>
#include <vector>

#include <paddock/sandbox/driver.hpp>

namespace paddock::detail {

/// The lines that follow a command's output: about the limit that it met, and about what the sandbox has stopped since
/// the last result, in the background too.
inline std::string limit_notes(SessionDriver& sandbox, std::optional<Limit> met) {
  std::vector<Overrun> overruns;
  ignoring_errors([&] { overruns = sandbox.take_overruns(); });  // the output is worth having from a closed one too
  std::string notes;
  for (const Overrun& overrun : overruns) notes += concat({"\n[", overrun.describe(), "]"});
  if (!met || std::ranges::count(overruns, *met, &Overrun::limit) != 0) return notes;

  std::string bound = sandbox.identity().limits.describe(*met);
  if (bound.empty()) bound = sandbox.identity().default_limits.describe(*met);
  return concat({notes, "\n[The command ran into the sandbox's limit",
                 !bound.empty()              ? " of "
                 : *met == Limit::disk_bytes ? " on disk space"
                                             : "",
                 bound, *met == Limit::memory_bytes ? ". Use less at once, as with fewer parallel jobs]" : "]"});
}

}  // namespace paddock::detail

#include "originals.hpp"

#include <algorithm>
#include <optional>
#include <utility>

#include <paddock/backends/docker.hpp>
#include <paddock/backends/isolated.hpp>
#include <paddock/backends/unix_local.hpp>
#include <paddock/sandbox/project_references.hpp>

namespace program {
namespace {

/// The flags of the run that took the project from the host: these, or those of the run that `--from` goes back to.
std::optional<Launch> origin_of(const Launch& flags, StateFolder& state) {
  if (!flags.from) return flags.workspace ? std::optional(flags) : std::nullopt;
  for (const pd::RunSummary& run : state.store()->runs()) {
    if (run.snapshot_id != flags.from && run.first_snapshot_id != flags.from) continue;
    if (auto origin = state.readable_launch_of(run.id); origin && origin->project()) return origin;
  }
  return std::nullopt;
}

std::string describe_reference(const pd::ProjectReference& reference) {
  using Kind = pd::ProjectReference::Kind;
  const char* what = reference.kind == Kind::editable_install ? "an editable install"
                     : reference.kind == Kind::build_folder   ? "a configured build folder"
                                                              : "a linked package";
  return std::string(what) + " (" + in_quotes(reference.file.native()) + ")";
}

std::string remedy_by_flags(const Launch& flags) {
  return std::string("Use ") + (flags.from ? "--workspace with " : "") + "--backend isolated" +
         (flags.host_path == true ? "" : " without --no-host-path") + ", where commands see the copy at that path";
}

/// Drops the grants that lie in the project, if `reference` makes them harmful.
void review_reads(Launch& flags, const std::string& project, const std::optional<std::string>& reference,
                  std::vector<std::string>& warnings) {
  for (ReadPath& read : std::exchange(flags.read, {})) {
    // The copy has the link already, and lacks only what it leads to.
    if (lies_in(read.path, project) && !lies_in(read.leads_to, project)) read.path = read.leads_to;
    const std::string flag = "--read " + in_quotes(read.path);
    if (lies_in(read.leads_to, project) && reference) {
      warnings.push_back(flag + " is left out: the project has " + *reference +
                         ", so its tests would run the original there, not the agent's edits");
      continue;
    }
    if (lies_in(read.leads_to, project)) {
      warnings.push_back(flag + ": commands see the original there, without the agent's edits");
    }
    flags.read.push_back(std::move(read));
  }
}

}  // namespace

std::vector<std::string> keep_tests_on_the_copy(Launch& flags, StateFolder& state) {
  const auto origin = origin_of(flags, state);
  if (!origin) return {};
  const std::string project = *origin->project();
  const bool has_room = pd::Isolated::has_room_for(project);
  const bool has_second_path = has_room && flags.workspace && flags.host_path == true &&
                               (flags.backend == pd::Isolated::name || flags.backend == pd::Docker::name);
  if (has_second_path && flags.read.empty()) return {};

  const auto references = pd::project_references(project, origin->exclude.value_or(std::vector<std::string>()));
  std::optional<std::string> reference;
  if (!references.empty()) reference = describe_reference(references.front());
  std::vector<std::string> warnings;
  review_reads(flags, project, reference, warnings);
  if (!reference || has_second_path) return warnings;

  const std::string fault = "the project has " + *reference + " that names " + in_quotes(project);
  const std::string remedy = has_room ? remedy_by_flags(flags) : "The sandbox needs that path, so move the project";
  const auto shows_project = [&](const ReadPath& read) { return lies_in(project, read.leads_to); };
  if (flags.backend == pd::UnixLocal::name || std::ranges::any_of(flags.read, shows_project) ||
      (flags.backend == pd::Isolated::name && pd::Isolated::exposes(project))) {
    throw UsageError(fault + ", so its tests would run the original, not the agent's edits. " + remedy);
  }
  warnings.push_back(fault + ", which commands cannot reach in this run. " + remedy);
  return warnings;
}

}  // namespace program

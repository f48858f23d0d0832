#include "credentials.hpp"

#include <algorithm>
#include <fstream>

#include <paddock/schema/codec.hpp>

namespace program {

struct FoundCredentials {
  int version = 1;
  std::string snapshot_id{};
  std::vector<pd::CredentialInFile> files{};
};

namespace {

std::filesystem::path credentials_file(const pd::RunSummary& run, const Context& context) {
  return context.state.trace_file(run.id).replace_filename("credentials.json");
}

/// The file only adds to warnings, so one that is missing or damaged stops nothing.
std::vector<pd::CredentialInFile> remembered_credentials(const pd::RunSummary& run, const Context& context) try {
  auto found = pd::decode<FoundCredentials>(read_file(credentials_file(run, context), "the list of credentials"));
  if (found.version != FoundCredentials().version || found.snapshot_id != run.snapshot_id) return {};
  return std::move(found.files);
} catch (const pd::Error&) {
  return {};
}

std::string credential_names(const pd::CredentialInFile& file) {
  std::string names;
  for (const std::string& name : file.names) names.append(names.empty() ? "" : ", ").append(on_one_line(name));
  return names.empty() ? "a secret" : names;
}

}  // namespace

void add_remembered(std::vector<pd::CredentialInFile>& files, const pd::RunSummary& run, const Context& context) {
  const auto earlier = remembered_credentials(run, context);
  for (const pd::CredentialInFile& file : earlier) {
    if (std::ranges::count(files, file.path, &pd::CredentialInFile::path) == 0) files.push_back(file);
  }
  if (files.size() == earlier.size()) return;
  const FoundCredentials found{.snapshot_id = run.snapshot_id, .files = files};
  std::ofstream(credentials_file(run, context)) << pd::encode(found) << '\n';
}

void require_variables_for_apply(const pd::RunSummary& run, const Context& context) {
  for (const pd::CredentialInFile& file : remembered_credentials(run, context)) {
    const auto is_set = [](const std::string& name) { return !variable(name.c_str()).empty(); };
    if (!file.overwritten || std::ranges::all_of(file.names, is_set)) continue;
    throw UsageError("the agent wrote [redacted] over a credential in " + in_quotes(file.path) + ". Set " +
                     credential_names(file) + " as the run had it, so that apply can leave that file out");
  }
}

void warn_of_credentials(Console& console, std::span<const pd::CredentialInFile> files) {
  constexpr std::size_t most_shown = 40;
  for (const pd::CredentialInFile& file : files.first(std::min(files.size(), most_shown))) {
    console.warn(in_quotes(file.path) +
                 (file.overwritten ? " now has [redacted] in the place of " : " holds the value of ") +
                 credential_names(file));
  }
  if (files.size() > most_shown) console.warn("the same goes for " + counted(files.size() - most_shown, "more file"));
}

}  // namespace program

// `doctor`.

#include <algorithm>
#include <array>
#include <utility>

#include <paddock/compose/doctor.hpp>
#include <paddock/schema/codec.hpp>

#include "../assembly.hpp"
#include "../context.hpp"

namespace program {
namespace {

using FindingStatus = pd::Finding::Status;

std::string_view subject_name(pd::Finding::Subject subject) {
  constexpr std::array names{"user namespaces", "AppArmor", "bubblewrap", "sandbox", "cgroups",
                             "bounds",          "git",      "toolchains", "model",   "inotify"};
  return names.at(static_cast<std::size_t>(subject));
}

void show_finding(const pd::Finding& finding, Console& console) {
  constexpr std::size_t status_columns = 9;
  constexpr std::size_t subject_columns = 17;
  const bool failed = finding.status == FindingStatus::failed;
  const bool warns = finding.status == FindingStatus::warning;
  console.say(padded(failed  ? "failed"
                     : warns ? "warning"
                             : "ok",
                     status_columns) +
                  padded(subject_name(finding.subject), subject_columns) + finding.detail,
              failed  ? Style::red
              : warns ? Style::yellow
                      : Style::plain);
  // Commands are not indented, so that they can be pasted.
  std::string indent(status_columns, ' ');
  for (const auto line : lines_of(finding.remedy)) console.say(std::exchange(indent, {}).append(line));
}

std::vector<pd::Finding> examine(const Doctor& command, const Context& context) {
  const auto model = [&] {
    Launch flags = command.flags;
    choose_api(flags);
    return make_model(flags);
  };
  pd::DiagnoseOptions options{.toolchains = {.hidden = {context.state.path()}}, .model = model, .stop = context.stop};
  std::error_code deleted;
  const std::filesystem::path here = std::filesystem::current_path(deleted);
  if (!deleted && !lies_in(variable("HOME"), here)) options.project = here;
  try {
    context.state.store();
    options.sandbox.folder = context.state.sandboxes();
  } catch (const pd::StoreError& error) {
    auto findings = pd::diagnose(options);
    findings.push_back({pd::Finding::Subject::sandbox, FindingStatus::failed, error.what(),
                        "Mend the state folder, or choose another with --state."});
    return findings;
  }
  return pd::diagnose(options);
}

}  // namespace

Outcome perform(const Doctor& command, const Context& context) {
  const std::vector<pd::Finding> findings = examine(command, context);
  for (const pd::Finding& finding : findings) show_finding(finding, context.console);

  Outcome outcome;
  outcome.json["findings"] = pd::Json::parse(pd::encode(findings));
  const auto failures = std::ranges::count(findings, FindingStatus::failed, &pd::Finding::status);
  const std::string verdict = counted(static_cast<std::uint64_t>(failures), "check") + " failed, so a run cannot work";
  context.console.say("\n" + (failures == 0 ? "A run can work" : verdict) + ".", Style::bold);
  if (failures != 0) outcome.fail(verdict);
  return outcome;
}

}  // namespace program

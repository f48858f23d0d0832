#pragma once

#include <paddock/compose/doctor.hpp>

#include <algorithm>
#include <optional>
#include <system_error>
#include <utility>

#include <paddock/detail/backends/isolated/bubblewrap.hpp>
#include <paddock/detail/backends/isolated/isolated_bounds.hpp>
#include <paddock/detail/core/ranges.hpp>
#include <paddock/detail/platform/program_output.hpp>
#include <paddock/detail/platform/user_namespaces.hpp>
#include <paddock/detail/sandbox/maskers.hpp>
#include <paddock/detail/workspace/host_files.hpp>
#include <paddock/models/openai.hpp>
#include <paddock/sandbox/manifest.hpp>
#include <paddock/sandbox/session.hpp>

namespace paddock {
namespace detail {

struct SandboxFailure {
  std::string message;
  bool is_apparmor = false;
};

class Diagnosis {
 public:
  explicit Diagnosis(const DiagnoseOptions& options) : options_(options) {
    ManifestSpec project;
    if (!options.project.empty()) project.entries = {local_dir(".", options.project)};
    manifest_.toolchains = find_toolchains(project, options.toolchains);
    sandbox_error_ = try_sandbox(options.sandbox, manifest_);
  }

  std::vector<Finding> run() && {
    const bool may_create = check_user_namespaces();
    const bool is_allowed = check_apparmor();
    const bool has_bubblewrap = check_bubblewrap();
    check_sandbox(may_create && is_allowed && has_bubblewrap);
    check_bounds(check_cgroups());
    check_git();
    check_toolchains();
    check_model();
    check_inotify();
    const Masker redact = strict_masker();
    for (Finding& finding : findings_) finding.detail = redact(std::move(finding.detail));
    return std::move(findings_);
  }

 private:
  using Subject = Finding::Subject;
  using Status = Finding::Status;

  bool add(Subject subject, Status status, std::string detail, std::string remedy = {}) {
    findings_.push_back({subject, status, std::move(detail), std::move(remedy)});
    return status == Status::ok;
  }

  /// Runs a command in a new sandbox. Returns the error, or nothing if it worked.
  [[nodiscard]] std::optional<SandboxFailure> try_sandbox(const IsolatedOptions& sandbox,
                                                          const ManifestSpec& manifest) const {
    try {
      const ExecResult result = Session::create(Isolated(sandbox), manifest, options_.stop).exec(":", options_.stop);
      if (result.ok()) return std::nullopt;
      return SandboxFailure{"/bin/sh fails in it: " + result.err.text()};
    } catch (const CancelledError&) {
      throw;
    } catch (const AppArmorError& error) {
      return SandboxFailure{error.what(), true};
    } catch (const Error& error) {
      return SandboxFailure{error.what()};
    }
  }

  /// Returns the first program of that name on the user's PATH, or an empty path.
  [[nodiscard]] std::filesystem::path find_on_path(std::string_view program) const {
    const auto& variables = options_.toolchains.environment;
    for (const auto& folder : host::search_folders(variables.contains("PATH") ? variables.at("PATH") : "")) {
      if (host::present(folder / program)) return folder / program;
    }
    return {};
  }

  static std::string version_of(const std::string& program) {
    return std::string(ascii::trim(program_output({.argv = {program, "--version"}}).value_or("")));
  }

  bool check_user_namespaces() {
    const auto error = sandbox_error_ ? user_namespace_error() : std::nullopt;
    if (!error || apparmor_restricts_user_namespaces()) {
      return add(Subject::user_namespaces, Status::ok, "The kernel supports user namespaces.");
    }
    return add(Subject::user_namespaces, Status::failed,
               concat({"This process cannot create a user namespace: ", *error, "."}),
               std::string(user_namespace_remedy));
  }

  bool check_apparmor() {
    const auto programs = bubblewrap_candidates(options_.sandbox.bubblewrap);
    if (sandbox_error_ && sandbox_error_->is_apparmor && !programs.empty()) {
      return add(Subject::apparmor, Status::failed, "It keeps programs without a profile from using user namespaces.",
                 apparmor_remedy(programs.front()));
    }
    return add(Subject::apparmor, Status::ok,
               !apparmor_restricts_user_namespaces() ? "It does not restrict this user's namespaces."
               : sandbox_error_ ? "It restricts user namespaces, but the sandbox fails for another reason."
                                : "It restricts user namespaces, and a profile allows them here.");
  }

  bool check_bubblewrap() {
    std::vector<std::string> found;
    for (const std::string& program : bubblewrap_candidates(options_.sandbox.bubblewrap)) {
      const std::string version = version_of(program);
      if (!version.empty()) found.push_back(concat({version, " at ", program}));
    }
    if (found.empty() && sandbox_error_) {
      return add(Subject::bubblewrap, Status::failed, "No bwrap program runs.", std::string(bubblewrap_install_remedy));
    }
    return add(Subject::bubblewrap, Status::ok, found.empty() ? "It runs." : join_texts(found, "; then ") + ".");
  }

  void check_sandbox(bool has_prerequisites) {
    if (!sandbox_error_) {
      add(Subject::sandbox, Status::ok, "An isolated sandbox started, and ran a command.");
    } else if (has_prerequisites) {
      add(Subject::sandbox, Status::failed, "An isolated sandbox does not work.", sandbox_error_->message);
    } else {
      const std::string& message = sandbox_error_->message;
      add(Subject::sandbox, Status::failed, message.substr(0, message.find(". ")) + ".", "Fix the failures above.");
    }
  }

  /// Returns whether a sandbox can have its own cgroup.
  bool check_cgroups() {
    IsolatedOptions limited = options_.sandbox;
    limited.limits = {.memory_bytes = 256 * limits::mib, .processes = 256};
    if (sandbox_error_) {
      return add(Subject::cgroups, Status::warning, "Cgroups were not checked.", "Make the sandbox work first.");
    }
    const auto error = try_sandbox(limited, {});
    if (!error && !Session::create(Isolated(limited), {}, options_.stop).driver().identity().memory_is_watched) {
      return add(Subject::cgroups, Status::ok, "The kernel enforces the limits that you set on memory and processes.");
    }
    return add(Subject::cgroups, Status::warning,
               "No cgroup is writable. A watchdog limits memory, so a command can briefly exceed the limit.",
               error ? error->message
                     : "For a strict limit, start the program with `systemd-run --user --scope`, or set "
                       "Delegate=yes in its service, or use Docker.");
  }

  void check_bounds(bool has_cgroup) {
    ResourceLimits bounds = default_bounds(ThisMachine::get().size());
    const ResourceLimits& given = options_.sandbox.limits;
    if (given.memory_bytes) bounds.memory_bytes = given.memory_bytes;
    if (given.processes) bounds.processes = given.processes;
    const bool has_fallback_cgroup =
        has_cgroup && !given.processes && IsolatedBounds::may_create_default_cgroup(options_.sandbox.cgroup);
    const char* enforcer = has_cgroup && given.memory_bytes ? "a cgroup"
                           : has_fallback_cgroup            ? "a watchdog and then a cgroup"
                                                            : "a watchdog";
    add(Subject::bounds, Status::ok,
        concat({"Commands get ", bounds.describe(Limit::memory_bytes), ", held by ", enforcer, ", and ",
                bounds.describe(Limit::processes), ". A watchdog stops one that fills the disk."}));
  }

  /// A user namespace has limits of its own, beside the machine's.
  static std::uint64_t inotify_limit(std::string_view of) {
    const auto read = [](const std::string& file) {
      return ascii::number<std::uint64_t>(ascii::trim(os::read_file(file)));
    };
    return std::min(read(concat({"/proc/sys/fs/inotify/max_user_", of})).value_or(0),
                    read(concat({"/proc/sys/user/max_inotify_", of})).value_or(UINT64_MAX));
  }

  void check_inotify() {
    constexpr std::uint64_t folders_of_large_project = 20'000;
    const std::uint64_t watches = inotify_limit("instances") == 0 ? 0 : inotify_limit("watches");
    const std::string detail = concat({"Your programs may watch ", std::to_string(watches),
                                       " folders in all. Past that, each step walks the whole workspace."});
    if (watches >= folders_of_large_project) {
      add(Subject::inotify, Status::ok, detail);
    } else {
      add(Subject::inotify, Status::warning, detail,
          "For quicker steps on a large project, raise the limits:\n"
          "sudo sysctl fs.inotify.max_user_watches=524288 fs.inotify.max_user_instances=512");
    }
  }

  void check_git() {
    const std::string program = find_on_path("git");
    const std::string version = program.empty() ? "" : version_of(program);
    std::string_view rest =
        std::string_view(version).substr(std::min(version.find_first_of("0123456789"), version.size()));
    const int major_version = ascii::number<int>(ascii::take_until(rest, ".")).value_or(0);
    const int minor_version = ascii::number<int>(ascii::take_until(rest, ".- ")).value_or(0);
    const std::string found = version.empty() ? "No git program runs." : concat({version, " at ", program, "."});
    if (std::pair(major_version, minor_version) >= std::pair(2, 31)) {
      add(Subject::git, Status::ok, found);
    } else {
      add(Subject::git, Status::warning, found + " An agent's commits cannot be brought back.",
          "Install git 2.31 or later, as with `sudo apt-get install git`.");
    }
  }

  void check_toolchains() {
    const ToolchainSpec& found = manifest_.toolchains;
    add(Subject::toolchains, Status::ok,
        found.names.empty() ? "Commands get the system's programs." : "Commands get " + found.summary() + ".");
    for (const std::string& warning : found.warnings) {
      add(Subject::toolchains, Status::warning, "A toolchain is missing.", warning + ".");
    }
    if (!found.environment.contains("PATH")) return;
    const auto shown = host::search_folders(found.environment.at("PATH"));
    for (const char* tool : {"python3", "node", "cargo", "go", "java"}) {
      const std::filesystem::path folder = find_on_path(tool).parent_path();
      if (folder.empty() || std::ranges::count(shown, folder) + std::ranges::count(shown, host::real(folder)) > 0) {
        continue;
      }
      add(Subject::toolchains, Status::warning,
          concat({"Commands do not get your ", tool, ", in ", folder.native(), "."}),
          "Grant the folder in which it is installed: the paddock program has --read for that.");
    }
  }

  void check_model() {
    try {
      const AnyModel model = options_.model ? options_.model() : AnyModel(OpenAI::from_env());
      add(Subject::model, Status::ok,
          concat({"The settings for ", model.traits().name, " are complete. No server was contacted."}));
    } catch (const Error& error) {
      add(Subject::model, Status::failed, "The settings are not usable.", strict_masker()(error.what()));
    }
  }

  const DiagnoseOptions& options_;
  ManifestSpec manifest_;
  std::optional<SandboxFailure> sandbox_error_;
  std::vector<Finding> findings_;
};

}  // namespace detail

PADDOCK_INLINE std::vector<Finding> diagnose(const DiagnoseOptions& options) {
  return detail::Diagnosis(options).run();
}

}  // namespace paddock

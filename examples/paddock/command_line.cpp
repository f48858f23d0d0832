#include "command_line.hpp"

#include <pwd.h>
#include <unistd.h>

#include <algorithm>
#include <charconv>
#include <limits>
#include <map>
#include <system_error>

#include <CLI/CLI.hpp>

#include <paddock/core/config.hpp>

#include "assembly.hpp"

namespace program {
namespace {

constexpr const char* main_footer = R"(Examples:
  paddock run --workspace . "Fix the failing test"
  paddock diff last
  paddock apply last
  paddock resume last "Add a test for that, too"
  paddock fork last --at 3 "Try a lock-free queue instead"

RUN is a run's id, the start of one, or `last`: the newest run of the current folder, else
the newest of all. SNAPSHOT is a snapshot's id, 6 or more of its first digits, or a RUN,
which stands for its latest snapshot.

Environment:
  --api             Key                 Another server, such as llama.cpp
  responses, chat   OPENAI_API_KEY      OPENAI_BASE_URL
  anthropic         ANTHROPIC_API_KEY   ANTHROPIC_BASE_URL
  gemini            GEMINI_API_KEY      GOOGLE_GEMINI_BASE_URL
Without --api, the variables that are set choose it, and OpenAI's come first. A key is never
stored, and never enters the sandbox.

Exit status: 0 completed, 1 failed, 2 wrong usage, 3 paused.
`paddock COMMAND --help` gives a command's flags.)";

constexpr const char* run_footer = R"(Examples:
  paddock run "Create hello.py that prints 'hi', then run it"
  paddock run --workspace . --ask shell "Fix the failing test"
  paddock run --workspace . --exclude data/ --read /opt/sdk --env SDK_ROOT "Make it build"

Ctrl-C stops the run, and `paddock resume last` goes on with it.)";

constexpr const char* resume_footer = R"(Examples:
  paddock resume last
  paddock resume last --approve
  paddock resume last --reject "Use the Makefile instead"
  paddock resume last "Now update the README")";

constexpr const char* step_footer = R"(Examples:
  paddock fork last "Try it without a new dependency"
  paddock fork last --at 3 "Keep the old parser instead"
  paddock rewind last --at 3

STEP is a number that `run` and `show` print, or 0 for the start. Neither command changes
your files. A later `apply` takes back what was applied of the steps that were left behind.)";

/// Expands a leading `~` or `~USER`, which a shell leaves alone after the `=` of a flag.
std::string expand_home(const std::string& path) {
  if (!path.starts_with('~')) return path;
  const std::size_t end = std::min(path.find('/'), path.size());
  const std::string user = path.substr(1, end - 1);
  if (user.empty() && !variable("HOME").empty()) return variable("HOME") + path.substr(end);
  const passwd* account = user.empty() ? ::getpwuid(::geteuid()) : ::getpwnam(user.c_str());
  if (account != nullptr) return account->pw_dir + path.substr(end);
  if (user.empty()) throw UsageError(in_quotes(path) + ": HOME is not set, so write the whole path");
  return path;
}

/// Each command fills in its own struct, and the one that is chosen becomes the result.
class Parser {
 public:
  Parser() {
    app_.require_subcommand(0, 1);
    app_.set_version_flag("--version", "paddock " + std::string(pd::version), "Print the version");
    app_.set_help_flag("-h,--help", "Print this help");
    app_.get_formatter()->column_width(32);
    add_common_flags(app_);
    add_run();
    add_resume();
    add_step_commands();
    add_reading_commands();
    add_file_commands();
    add_model_choice(add_command("doctor", "Say what works on this machine, and how to mend the rest", doctor_),
                     doctor_.flags);
    for (CLI::App* command : app_.get_subcommands({})) add_common_flags(*command);
  }

  CommandLine parse(std::span<char* const> arguments) {
    try {
      app_.parse(static_cast<int>(arguments.size()), arguments.data());
    } catch (const CLI::CallForVersion& version) {
      return {Help{std::string(version.what()) + "\n"}};
    } catch (const CLI::CallForHelp&) {
      return {Help{help()}};
    } catch (const CLI::ExtrasError&) {
      refuse(explain_extra(app_.remaining(true).front()));
    } catch (const CLI::ParseError& error) {
      refuse(error.what());
    }
    if (app_.get_subcommands().empty())
      refuse("give a command, as in: paddock run --workspace . \"Fix the failing test\"");
    return line_;
  }

 private:
  /// The footers are added here, since CLI11 would reflow them.
  [[nodiscard]] std::string help() const {
    std::string page = app_.help();
    for (std::size_t at = 0; (at = page.find("\n\n\n")) != std::string::npos;) page.erase(at, 1);
    page.erase(page.find_last_not_of('\n') + 1);
    if (app_.get_subcommands().empty()) return page + "\n\n" + main_footer;
    if (app_.got_subcommand("run")) return page + "\n\n" + run_footer;
    if (goes_to_step()) return page + "\n\n" + step_footer;
    return app_.got_subcommand("resume") ? page + "\n\n" + resume_footer : page;
  }

  [[nodiscard]] bool goes_to_step() const { return app_.got_subcommand("fork") || app_.got_subcommand("rewind"); }

  [[noreturn]] void refuse(const std::string& reason) const {
    const auto chosen = app_.get_subcommands();
    throw UsageError(reason + "\nSee `paddock " + (chosen.empty() ? "" : chosen[0]->get_name() + " ") + "--help`.");
  }

  [[nodiscard]] std::string explain_extra(const std::string& word) const {
    if (word.starts_with('-')) return "there is no flag " + in_quotes(word.substr(0, word.find('=')));
    if (app_.get_subcommands().empty()) return "there is no command " + in_quotes(word);
    const bool takes_text = app_.got_subcommand("run") || app_.got_subcommand("resume") || goes_to_step();
    return in_quotes(word) + " is one argument too many" + (takes_text ? ". Put the whole text in quotes" : "");
  }

  template <class Chosen>
  CLI::App& add_command(const char* name, const char* description, const Chosen& chosen) {
    return *app_.add_subcommand(name, description)->group("Commands")->callback([this, &chosen] {
      line_.command = chosen;
    });
  }

  static CLI::Option* text(CLI::App& app, const char* name, std::string& value, const char* description) {
    return app.add_option(name, value, description)->option_text(" ");
  }

  /// An empty value, as from a shell variable that is not set, must not pass for an absent flag.
  static CLI::Option* text(CLI::App& app, const char* name, std::optional<std::string>& value,
                           const char* description) {
    return app
        .add_option_function<std::string>(
            name, [&value](const std::string& given) { value = given; }, description)
        ->option_text(" ");
  }

  template <class Text>
  static CLI::Option* path(CLI::App& app, const char* name, Text& value, const char* description) {
    return text(app, name, value, description)->transform(expand_home);
  }

  /// Calls `take` with each value exactly as it was given. CLI11 would read one in square brackets as a list.
  template <class Take>
  static CLI::Option* each(CLI::App& app, const char* name, const Take& take, const char* description) {
    return app.add_option_function<std::string>(name, take, description)->trigger_on_parse();
  }

  static CLI::Option* list(CLI::App& app, const char* name, std::vector<std::string>& values, const char* description) {
    return app.add_option(name, values, description)->allow_extra_args(false);
  }

  static CLI::Option* number(CLI::App& app, const char* name, std::optional<int>& value, int least,
                             const char* description) {
    // CLI11 would take 010 for an octal number.
    const auto take = [&value, name, least](const std::string& given) {
      const char* last = given.data() + given.size();
      const auto [end, error] = std::from_chars(given.data(), last, value.emplace());
      if (error == std::errc() && end == last && *value >= least) return;
      throw CLI::ValidationError(name, in_quotes(given) + " is not a whole number from " + std::to_string(least) +
                                           " to " + std::to_string(std::numeric_limits<int>::max()));
    };
    return app.add_option_function<std::string>(name, take, description);
  }

  static void size(CLI::App& app, const std::string& name, std::optional<std::uint64_t>& value, std::uint64_t least_mib,
                   const char* description) {
    const auto take = [&value, name, least_mib](const std::string& given) {
      try {
        value = pd::parse_size(given);
      } catch (const pd::UserError& error) {
        throw UsageError(name + ": " + error.what());
      }
      if (*value >= least_mib * pd::limits::mib) return;
      throw UsageError(name + " " + in_quotes(given) + ": it must be at least " + std::to_string(least_mib) +
                       "M. Give a unit, as in 512M or 4G");
    };
    app.add_option_function<std::string>(name, take, description)->option_text("SIZE");
  }

  void add_common_flags(CLI::App& app) {
    path(app, "--state", line_.state, "Where runs are kept (default: $XDG_STATE_HOME/paddock)")->option_text("DIR");
    app.add_flag("--json", "Print one JSON value, and all else on standard error")->disable_flag_override();
  }

  void add_run() {
    CLI::App& run = add_command("run", "Give the agent a task", run_);
    text(run, "TASK", run_.task, "What to do, in quotes")->required();
    add_workspace_flags(run, run_.flags);
    add_sandbox_flags(run, run_.flags);
    run.add_flag("--no-toolchains", run_.no_toolchains, "Show commands none of your toolchains");
    run.add_flag("--no-host-path", run_.no_host_path, "Show the project only at /workspace");
    add_mcp_flags(run, run_.flags);
    add_model_flags(run, run_.flags);
  }

  static void add_workspace_flags(CLI::App& run, Launch& flags) {
    run.option_defaults()->group("Workspace (at most one; without any, it starts empty)");
    auto* copy = path(run, "--workspace", flags.workspace, "Work on a copy of DIR; `apply` writes the changes back");
    auto* mount = path(run, "--mount", flags.mount, "Work on DIR itself");
    auto* from = text(run, "--from", flags.from, "Start from a snapshot");
    copy->option_text("DIR")->excludes(mount);
    mount->option_text("DIR")->excludes(from);
    from->option_text("SNAPSHOT")->excludes(copy);
    run.option_defaults()->group("What --workspace copies");
    const auto exclude = [&flags](const std::string& pattern) {
      (flags.exclude ? *flags.exclude : flags.exclude.emplace())
          .push_back(pattern.starts_with("~/") ? expand_home(pattern) : pattern);
    };
    each(run, "--exclude", exclude, "Leave out paths, in .gitignore's syntax; repeatable")
        ->option_text("PATTERN")
        ->needs(copy);
    run.add_flag_callback("--no-cache", [&flags] { flags.no_cache = true; }, "Neither use nor keep a cached copy");
    run.option_defaults()->group("Credential files, such as an untracked .env, are withheld");
    const auto reveal = [&flags](const std::string& file) {
      (flags.reveal ? *flags.reveal : flags.reveal.emplace())
          .push_back(file.starts_with("~/") ? expand_home(file) : file);
    };
    each(run, "--reveal", reveal, "Let in this one, or all in this folder; repeatable")->option_text("PATH");
  }

  static void add_sandbox_flags(CLI::App& run, Launch& flags) {
    run.option_defaults()->group("Sandbox");
    text(run, "--backend", flags.backend, ("Where commands run: " + backend_names()).c_str())->option_text("NAME");
    text(run, "--image", flags.image, "The image for --backend docker, or a hosted one")->option_text("NAME");
    const auto ask = [&flags](const std::vector<std::string>& kinds) {
      for (const auto& kind : kinds) {
        flags.ask.push_back(kind == "shell"   ? Ask::shell
                            : kind == "patch" ? Ask::patch
                            : kind == "mcp"   ? Ask::mcp
                                              : Ask::network);
      }
    };
    run.add_option_function<std::vector<std::string>>("--ask", ask, "Ask before each of these; repeatable")
        ->option_text("shell|patch|network|mcp")
        ->allow_extra_args(false)
        ->delimiter(',')
        ->check(CLI::IsMember({"shell", "patch", "network", "mcp"}));
    const auto allow = [&flags](const std::vector<std::string>& hosts) { flags.allow_hosts = hosts; };
    run.add_option_function<std::vector<std::string>>("--allow-host", allow,
                                                      "Let commands reach a host, or *.NAME; repeatable")
        ->option_text("HOST[:PORT]")
        ->allow_extra_args(false)
        ->delimiter(',');
    size(run, "--max-memory", flags.max_memory_bytes, pd::limits::min_memory_bytes / pd::limits::mib,
         "Memory for all commands, as in 4G (default: 4/5 of all)");
    size(run, "--max-disk", flags.max_disk_bytes, 1, "The workspace's size (default: until the disk is low)");
    const auto secret = [&flags](const std::string& given) {
      (flags.secrets ? *flags.secrets : flags.secrets.emplace()).push_back(given);
    };
    each(run, "--secret", secret, "Let commands use a variable with that host, but not read it; repeatable")
        ->option_text("NAME=HOST[:PORT]");
    run.add_flag_callback(
        "--upstream-resolves-names", [&flags] { flags.upstream_resolves_names = true; },
        "Let your own https_proxy look up the allowed hosts");
    const auto read = [&flags](const std::string& given) { flags.read.push_back({expand_home(given)}); };
    each(run, "--read", read, "Let commands read a host path; repeatable")->option_text("PATH");
    list(run, "--env", flags.env, "Give commands variables of yours; repeatable")
        ->option_text("NAME[,NAME]")
        ->delimiter(',')
        ->transform([](std::string name) {
          std::erase(name, ' ');
          return name;
        });
  }

  static void add_mcp_flags(CLI::App& run, Launch& flags) {
    run.option_defaults()->group("MCP servers (they run outside the sandbox)");
    const auto mcp = [&flags]() -> McpFlags& { return flags.mcp ? *flags.mcp : flags.mcp.emplace(); };
    const auto add_server = [mcp](const std::string& command) { mcp().commands.push_back(command); };
    each(run, "--mcp", add_server, "Offer the tools of this server, or of one at a URL; repeatable")
        ->option_text("COMMAND");
    const auto add_variable = [mcp](const std::string& name) {
      McpFlags& servers = mcp();
      const int last = std::max(static_cast<int>(servers.commands.size()) - 1, 0);
      (servers.env ? *servers.env : servers.env.emplace()).push_back({last, name});
    };
    each(run, "--mcp-env", add_variable, "Give the --mcp before it a secret variable; repeatable")->option_text("NAME");
    const auto allow = [mcp](const std::string& tool) { mcp().allow.push_back(tool); };
    each(run, "--mcp-allow", allow, "Offer only these tools of theirs; repeatable")->option_text("TOOL");
    const auto search = [mcp](const std::string& choice) { mcp().search = choice == "on"; };
    run.add_option_function<std::string>("--mcp-search", search, "Show tools only once found (default: if many)")
        ->option_text("on|off")
        ->check(CLI::IsMember({"on", "off"}));
    const auto limit = [mcp](int tokens) { mcp().max_output_tokens = tokens; };
    run.add_option_function<int>("--mcp-output", limit, "Cut longer results (default: 10000)")
        ->option_text("TOKENS")
        ->check(CLI::Range(1, std::numeric_limits<int>::max()));
  }

  static void add_model_choice(CLI::App& command, Launch& flags) {
    text(command, "--model", flags.model, "The model (default: depends on the API)")->option_text("NAME");
    const std::map<std::string, pd::ModelApi> apis{{"responses", pd::ModelApi::responses},
                                                   {"chat", pd::ModelApi::chat},
                                                   {"anthropic", pd::ModelApi::anthropic},
                                                   {"gemini", pd::ModelApi::gemini}};
    const auto api = [&flags, apis](const std::string& name) { flags.api = apis.at(name); };
    command
        .add_option_function<std::string>("--api", api, "responses, chat, anthropic or gemini (default: by your key)")
        ->option_text("NAME")
        ->check(CLI::IsMember(apis));
  }

  static void add_model_flags(CLI::App& run, Launch& flags) {
    run.option_defaults()->group("Model");
    add_model_choice(run, flags);
    number(run, "--max-turns", flags.max_turns, 1, "Stop after N replies (default: 100)")->option_text("N");
    number(run, "--compact-at", flags.compact_at, 1, "Shorten the history when it passes this size")
        ->option_text("TOKENS");
    path(run, "--skills", flags.skills, "Offer the skills in a folder")->option_text("DIR");
    run.add_flag_callback(
        "--memory", [&flags] { flags.memory = "."; }, "Use and add to what runs on this project learned");
    run.option_defaults()->group(run.get_help_ptr()->get_group());
  }

  void add_resume() {
    CLI::App& resume = add_command("resume", "Go on after a pause, an error or a crash, or with a follow-up", resume_);
    text(resume, "RUN", resume_.run, "The run; it keeps the flags that it began with")->required();
    text(resume, "MESSAGE", resume_.message, "A follow-up; with --reject, the reason");
    auto* approve = resume.add_flag("--approve", resume_.approve, "Run the calls that wait");
    resume.add_flag("--reject", resume_.reject, "Refuse them")->excludes(approve)->option_text(" ");
    approve->option_text(" ");
    list(resume, "--call", resume_.calls, "Decide only on this call; repeatable")->option_text("ID");
  }

  void add_step_commands() {
    constexpr const char* earlier = "Take the step from the run as it was before its Nth rewind";
    CLI::App& fork = add_command("fork", "Start a new run from one of a run's steps", fork_);
    text(fork, "RUN", fork_.run, "The run, which stays as it is; the fork gets its flags")->required();
    text(fork, "MESSAGE", fork_.message, "What to do from there, in quotes")->required();
    number(fork, "--at", fork_.step, 0, "Go on after this step (default: the last)")->option_text("STEP");
    number(fork, "--before-rewind", fork_.before_rewind, 1, earlier)->option_text("N");

    CLI::App& rewind = add_command("rewind", "Take a run back to one of its steps", rewind_);
    text(rewind, "RUN", rewind_.run, "The run")->required();
    text(rewind, "MESSAGE", rewind_.message, "What to do from there; without it, the run waits");
    number(rewind, "--at", rewind_.step, 0, "The last step to keep")->required()->option_text("STEP");
    number(rewind, "--before-rewind", rewind_.before_rewind, 1, earlier)->option_text("N");
  }

  void add_reading_commands() {
    add_command("runs", "List the runs, newest first", runs_);
    CLI::App& show = add_command("show", "Show a run's steps, approvals and changes", show_);
    text(show, "RUN", show_.run, "The run")->required();
    show.add_flag("--html", show_.html, "Print its trace as one HTML page instead");
  }

  void add_file_commands() {
    constexpr const char* ignored = "Also files that git would ignore";
    constexpr const char* skip = "Write all that does not conflict with your own edits";
    constexpr const char* dry = "Only say what it would do";
    CLI::App& apply = add_command("apply", "Merge a run's changes into the folder that it copied", apply_);
    text(apply, "RUN", apply_.run, "The run")->required();
    apply.add_flag("--skip-conflicts", apply_.skip_conflicts, skip);
    apply.add_flag("--mark-conflicts", apply_.mark_conflicts, "Write both versions of lines that you changed too");
    apply.add_flag("--include-ignored", apply_.include_ignored, ignored);
    apply.add_flag("--dry-run", apply_.dry_run, dry);

    CLI::App& undo = add_command("undo", "Take back what `apply`, or a run under --mount, wrote", undo_);
    text(undo, "RUN", undo_.run, "The run")->required();
    undo.add_flag("--skip-conflicts", undo_.skip_conflicts, skip);
    undo.add_flag("--dry-run", undo_.dry_run, dry);

    CLI::App& diff = add_command("diff", "Print a patch for `git apply`: between two snapshots, or of a run", diff_);
    text(diff, "FROM", diff_.from, "A SNAPSHOT; or alone, a RUN")->required();
    text(diff, "TO", diff_.to, "A SNAPSHOT");
    diff.add_flag("--include-ignored", diff_.include_ignored, ignored);
    diff.add_flag("--stat", diff_.stat, "Only count the lines that change in each file");

    CLI::App& exporting = add_command("export", "Write a snapshot's files to a folder", export_);
    text(exporting, "SNAPSHOT", export_.snapshot, "A snapshot, or a run")->required();
    path(exporting, "DIR", export_.folder, "A new or empty folder")->required();

    CLI::App& gc = add_command("gc", "Empty the cache, and free the space that no run needs", gc_);
    list(gc, "--forget", gc_.runs, "First delete this run; repeatable")->option_text("RUN");
    number(gc, "--older-than", gc_.older_than_days, 0, "First delete completed runs that began DAYS ago or more")
        ->option_text("DAYS");
    gc.add_flag("--forget-lost", gc_.forget_lost, "First give up the runs that a damaged database has lost");
  }

  CLI::App app_{"A coding agent that works in a sandbox, and whose runs survive.", "paddock"};
  CommandLine line_;
  Run run_;
  Resume resume_;
  Fork fork_;
  Rewind rewind_;
  Runs runs_;
  Show show_;
  Apply apply_;
  Undo undo_;
  Diff diff_;
  Export export_;
  Gc gc_;
  Doctor doctor_;
};

}  // namespace

bool wants_json(std::span<char* const> arguments) {
  const auto end = std::ranges::find(arguments, std::string_view("--"));
  return std::find(arguments.begin(), end, std::string_view("--json")) != end;
}

CommandLine parse_command_line(std::span<char* const> arguments) { return Parser().parse(arguments); }

}  // namespace program

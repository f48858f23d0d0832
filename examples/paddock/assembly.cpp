#include "assembly.hpp"

#include <algorithm>
#include <array>
#include <cstdlib>

#include <paddock/backends/isolated.hpp>
#include <paddock/backends/unix_local.hpp>
#include <paddock/capabilities/compaction.hpp>
#include <paddock/capabilities/filesystem.hpp>
#include <paddock/capabilities/memory.hpp>
#include <paddock/capabilities/shell.hpp>
#include <paddock/capabilities/skills.hpp>
#include <paddock/models/environment.hpp>

#include "engines.hpp"
#include "mcp_servers.hpp"
#include "providers.hpp"
#include "secrets.hpp"

namespace program {
namespace {

struct Backend {
  std::string_view name;
  std::string_view remark;
  pd::AnySandboxClient (*make)(const Launch&, const Context&);
};

constexpr std::array backends{
    Backend{pd::Isolated::name, "the default",
            [](const Launch& flags, const Context& context) -> pd::AnySandboxClient {
              return pd::Isolated({.folder = context.state.sandboxes(),
                                   .network = flags.network(),
                                   .limits = flags.limits(),
                                   .host_paths = flags.host_paths(),
                                   .proxy = flags.proxy(),
                                   .deletes_in_background = true});
            }},
    Backend{
        pd::Docker::name, "in a container",
        [](const Launch& flags, const Context& context) -> pd::AnySandboxClient { return docker_of(flags, context); }},
    Backend{pd::UnixLocal::name, "unconfined", [](const Launch&, const Context& context) -> pd::AnySandboxClient {
              return pd::UnixLocal({.folder = context.state.sandboxes(), .deletes_in_background = true});
            }}};

pd::AnySandboxClient make_backend(const Launch& flags, const Context& context) {
  if (flags.limits() != pd::ResourceLimits() && flags.backend != pd::Isolated::name &&
      flags.backend != pd::Docker::name) {
    throw UsageError("--max-memory and --max-disk need --backend isolated or docker");
  }
  if ((flags.secrets || flags.upstream_resolves_names) && flags.backend != pd::Isolated::name &&
      flags.backend != pd::Docker::name) {
    throw UsageError("--secret and --upstream-resolves-names need --backend isolated or docker");
  }
  if (auto provider = provider_of(flags, context)) return *std::move(provider);
  const bool is_alias = flags.backend == "local" || flags.backend == "unix_local";
  const auto* found = std::ranges::find(backends, is_alias ? pd::UnixLocal::name : flags.backend, &Backend::name);
  if (found == backends.end()) {
    throw UsageError("--backend " + in_quotes(flags.backend) + ": the backends are " + backend_names());
  }
  if (flags.image && found->name != pd::Docker::name)
    throw UsageError("--image needs --backend docker, or a hosted one");
  if (found->name == pd::UnixLocal::name && flags.network() != pd::Network()) {
    throw UsageError("--allow-host and --ask network do not go with --backend " + flags.backend +
                     ", whose commands can reach every host");
  }
  return found->make(flags, context);
}

bool is_model_key(std::string_view name) {
  constexpr std::array apis{pd::ModelApi::responses, pd::ModelApi::anthropic, pd::ModelApi::gemini};
  return std::ranges::any_of(
      apis, [&](pd::ModelApi api) { return std::ranges::count(pd::variables_of(api).keys, name) != 0; });
}

bool has_base_url(pd::ModelApi api) {
  return variable(pd::variables_of(api).base_url).find_first_not_of(" \t\r\n") != std::string::npos;
}

std::string value_to_let_in(const std::string& name) {
  if (const auto equals = name.find('='); equals != std::string::npos) {
    const std::string bare = name.substr(0, equals);
    throw UsageError("--env takes only a name, so that no value is stored: " + bare + "=… paddock run --env " + bare);
  }
  if (is_model_key(name)) throw UsageError("--env " + name + ": the model's key never enters the sandbox");
  const char* value = std::getenv(name.c_str());
  if (value == nullptr) throw UsageError("--env " + in_quotes(name) + ": no such variable is set");
  return value;
}

pd::ManifestSpec make_manifest(const Launch& flags, const StateFolder& state) {
  pd::ManifestSpec manifest = workspace_manifest(flags);
  // The library copies a fork's mounted root itself, and so learns that the folder has the ancestor's changes.
  if (flags.was_mounted && flags.workspace) manifest.entries = {pd::mount(".", *flags.workspace, {.writable = true})};
  for (const auto& read : flags.read) manifest.grants.push_back(pd::grant(read.path));
  for (const auto& name : flags.env) manifest.environment[name] = value_to_let_in(name);
  for (const auto& given : flags.secrets.value_or(std::vector<std::string>())) {
    manifest.secrets.push_back(secret_of_flag(given));
  }
  if (flags.toolchains) {
    pd::ToolchainOptions options{.environment = {}, .hidden = {state.path()}};
    for (const auto& [name, value] : *flags.toolchains) options.environment[name] = value;
    manifest.toolchains = pd::find_toolchains(manifest, options);
  }
  try {
    return manifest.checked();
  } catch (const pd::Error& error) {
    throw UsageError(error.what());
  }
}

/// An agent that could read the state would see other runs, and one that could write it would choose its own flags.
void check_state_is_hidden(const Launch& flags, const StateFolder& state, const pd::AnySandboxClient& backend) {
  const auto refuse = [&](const std::string& through) {
    throw UsageError("the sandbox could see the state folder " + in_quotes(state.path().native()) + " through " +
                     through + ". Choose another with --state");
  };
  const auto check = [&](const char* flag, const std::optional<std::string>& path) {
    if (path && state.is_reachable_from(*path)) refuse(std::string(flag) + " " + in_quotes(*path));
  };
  check("--workspace", flags.workspace);
  check("--mount", flags.mount);
  check("--skills", flags.skills);
  for (const auto& read : flags.read) check("--read", read.path);
  if (backend.name() == pd::Isolated::name && pd::Isolated::exposes(state.path())) refuse("a system folder");
}

/// What the sandbox lacks, and the flag with which the user can supply it.
std::string limits_of(const Launch& flags, const pd::AnySandboxClient& backend) {
  std::string text;
  if (flags.exclude) {
    text += " They left these paths out of the copy with --exclude, so do not take them for deleted or recreate them:";
    for (const std::string& pattern : *flags.exclude) text += " " + shell_word(pattern);
    text += ".";
  }
  if (!has(backend.features(), pd::Feature::isolation)) return text;
  if (flags.network() == pd::Network() && !flags.secrets && !has_open_egress(flags))
    text += " Commands have no network.";
  text += " If the task needs something that is not here, do what you can without it. Then say what is missing, and";
  text += " which flag of `paddock run` supplies it: --env NAME for one of their variables";
  if (flags.project()) text += ", --reveal PATH for a withheld file";
  if (has(backend.features(), pd::Feature::mounts)) text += ", --read PATH for a tool, file or folder of their machine";
  if (!has_open_egress(flags)) text += ", --allow-host HOST for a host on the network";
  if (has(backend.features(), pd::Feature::secrets)) text += ", --secret NAME=HOST for a token that a host demands";
  if (flags.max_memory_bytes) text += ", --max-memory SIZE for more memory";
  if (flags.max_disk_bytes) text += ", --max-disk SIZE for more disk space";
  return text + ".";
}

std::string instructions_for(const Launch& flags, const pd::AnySandboxClient& backend) {
  std::string text = "You are paddock, a coding agent. A person reads your answer in a terminal, so write plain text.";
  if (flags.mount) text += " The workspace is their own folder, and each change to its files takes effect at once.";
  if (flags.workspace) text += " The workspace is a copy of their project, and they take your changes from its files.";
  if (flags.project()) text += " Remove your scratch files.";
  return text + limits_of(flags, backend);
}

pd::AgentSpec make_agent(const Launch& flags, const StateFolder& state, const pd::AnySandboxClient& backend) {
  const auto asks = [&](Ask kind) { return std::ranges::count(flags.ask, kind) != 0; };
  pd::AgentSpec agent{
      .name = "paddock", .options = {.instructions = instructions_for(flags, backend)}, .sandboxed = true};
  agent.options.settings.store = false;  // the history is kept here, so the provider needs no copy
  const auto add = [&](const auto& capability) { agent.capabilities.push_back(pd::lower(capability)); };
  add(pd::Filesystem{.apply_patch = {.needs_approval = asks(Ask::patch)}});
  add(pd::Shell{.exec_command = {.needs_approval = asks(Ask::shell)}});
  add(pd::Compaction{.threshold = flags.compact_at});
  if (flags.skills) add(pd::Skills{.folder = *flags.skills});
  // Many a project has a `sessions` folder of its own.
  const pd::MemoryLayout layout{".paddock-memory", ".paddock-sessions"};
  if (flags.memory) add(pd::Memory<>{.layout = layout, .folder = state.memory_of(*flags.memory)});
  if (flags.mcp) add_mcp_servers(*flags.mcp, flags.ask, agent);
  return agent;
}

}  // namespace

void choose_api(Launch& flags) {
  if (!flags.api && pd::apis_in_env(flags.model).size() > 1) {
    throw UsageError("both Anthropic's and Gemini's variables are set, so choose: --api anthropic or --api gemini");
  }
  try {
    if (!flags.api) flags.api = pd::api_from_env(flags.model);
  } catch (const pd::UserError& error) {
    throw UsageError(error.what());
  }
  flags.own_server = has_base_url(*flags.api);
}

pd::AnyModel make_model(const Launch& flags) {
  const pd::ModelApi api = flags.api.value_or(pd::ModelApi::responses);
  // Otherwise the run's files would go to a company that its owner never chose.
  if (flags.own_server && !has_base_url(api)) {
    throw UsageError(std::string("the run began with ") + pd::variables_of(api).base_url + " set, so set it again");
  }
  try {
    return pd::model_from_env(api, {.model = flags.model});
  } catch (const pd::UserError& error) {
    throw UsageError(error.what());
  }
}

std::string backend_names() {
  std::string names;
  for (const Backend& backend : backends) {
    names.append(names.empty() ? "" : ", ").append(backend.name).append(" (").append(backend.remark).append(")");
  }
  return names + ", and the hosted " + provider_names();
}

std::vector<pd::AnySandboxClient> local_backends(const Context& context) {
  const auto folder = context.state.sandboxes();
  return {pd::Isolated({.folder = folder}), pd::UnixLocal({.folder = folder})};
}

pd::ManifestSpec workspace_manifest(const Launch& flags) {
  const auto revealed = flags.reveal.value_or(std::vector<std::string>());
  if (flags.workspace) {
    const auto exclude = flags.exclude.value_or(std::vector<std::string>());
    return {.entries = {pd::local_dir(".", *flags.workspace, {.exclude = exclude})}, .revealed = revealed};
  }
  if (flags.mount) return {.entries = {pd::mount(".", *flags.mount, {.writable = true})}, .revealed = revealed};
  return {};
}

Assembly assemble(const Launch& flags, const Context& context) {
  const StateFolder& state = context.state;
  const pd::AnySandboxClient backend = make_backend(flags, context);
  pd::ManifestSpec manifest = make_manifest(flags, state);
  if (!has(backend.features(), manifest.needs())) {
    throw UsageError(std::string(flags.mount ? "--mount" : "--read") + " does not go with --backend " + flags.backend +
                     ", which has no mounts");
  }
  check_state_is_hidden(flags, state, backend);
  return {make_model(flags), backend, std::move(manifest), make_agent(flags, state, backend)};
}

}  // namespace program

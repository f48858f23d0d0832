#include "engines.hpp"

namespace program {
namespace {

void show_pull(Console& console, const pd::PullProgress& pull) {
  console.status("Pulling " + pull.image + ": " + size_text(pull.bytes) + " of " + size_text(pull.total_bytes));
}

/// Only the engine that the environment names gets the environment's certificates.
bool is_named_by_environment(const std::string& engine) {
  try {
    return pd::Docker().host() == engine;
  } catch (const pd::UserError&) {
    return false;
  }
}

bool sweep(const pd::Docker& docker, Console& console) {
  try {
    docker.sweep();
    return true;
  } catch (const pd::Error& error) {
    console.warn(error.what());
    return false;
  }
}

}  // namespace

pd::Docker docker_of(const Launch& flags, const Context& context) {
  pd::DockerOptions options{.folder = context.state.sandboxes()};
  options.network = flags.network();
  options.proxy = flags.proxy();
  options.limits = flags.limits();
  options.host_paths = flags.host_paths();
  options.on_pull = [&console = context.console](const pd::PullProgress& pull) { show_pull(console, pull); };
  if (flags.image) options.image = *flags.image;
  if (flags.engine && !is_named_by_environment(*flags.engine)) options.host = *flags.engine;
  try {
    return pd::Docker(std::move(options));
  } catch (const pd::UserError& error) {
    throw UsageError(error.what());
  }
}

std::map<std::string, pd::Docker> sweep_engines(const Context& context) {
  std::map<std::string, bool> answers;
  std::map<std::string, pd::Docker> by_run;
  for (const std::string& run : context.state.recorded_runs()) {
    try {
      const Launch flags = context.state.launch_of(run);
      if (!flags.engine) continue;
      const pd::Docker docker = docker_of(flags, context);
      if (!answers.contains(docker.host())) answers[docker.host()] = sweep(docker, context.console);
      if (answers[docker.host()]) by_run.emplace(run, docker);
    } catch (const pd::Error&) {
      continue;  // a damaged record must not keep its run from being deleted
    }
  }
  return by_run;
}

}  // namespace program

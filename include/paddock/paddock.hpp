#pragma once

// Includes every part of paddock that needs only the core packages. The other parts have their own headers and CMake
// components.

#include <paddock/agent/agent.hpp>
#include <paddock/agent/hosted_tools.hpp>
#include <paddock/agent/json_tool.hpp>
#include <paddock/agent/team.hpp>
#include <paddock/backends/isolated.hpp>
#include <paddock/backends/unix_local.hpp>
#include <paddock/capabilities/memory.hpp>
#include <paddock/compose/agent_tool.hpp>
#include <paddock/compose/doctor.hpp>
#include <paddock/compose/sandbox_agent.hpp>
#include <paddock/exporters/console.hpp>
#include <paddock/exporters/html.hpp>
#include <paddock/exporters/json_lines.hpp>
#include <paddock/exporters/openai.hpp>
#include <paddock/exporters/otlp.hpp>
#include <paddock/models/anthropic.hpp>
#include <paddock/models/environment.hpp>
#include <paddock/models/fallback.hpp>
#include <paddock/models/gemini.hpp>
#include <paddock/models/openai.hpp>
#include <paddock/models/replay.hpp>
#include <paddock/models/scripted.hpp>
#include <paddock/run/fork.hpp>
#include <paddock/run/runner.hpp>
#include <paddock/run/store.hpp>
#include <paddock/sandbox/project_references.hpp>
#include <paddock/sandbox/snapshots.hpp>
#include <paddock/sandbox/workspace.hpp>
#include <paddock/stores/encrypted.hpp>
#include <paddock/stores/in_memory.hpp>
#include <paddock/tracing/trace_json.hpp>

namespace paddock {

class Docker;

template <std::same_as<Docker> T>
struct detail::not_a_sandbox_client<T> {
  static_assert(detail::never<T>,
                "paddock: Docker needs #include <paddock/backends/docker.hpp> and the target paddock::docker.");
};

class E2B;
class Daytona;
class Runloop;
class Vercel;
class Cloudflare;

template <class T>
  requires std::same_as<T, E2B> || std::same_as<T, Daytona> || std::same_as<T, Runloop> || std::same_as<T, Vercel> ||
           std::same_as<T, Cloudflare>
struct detail::not_a_sandbox_client<T> {
  static_assert(detail::never<T>,
                "paddock: a hosted backend needs its own header, such as <paddock/backends/e2b.hpp>, and the target "
                "paddock::hosted.");
};

class Modal;

template <std::same_as<Modal> T>
struct detail::not_a_sandbox_client<T> {
  static_assert(detail::never<T>,
                "paddock: Modal needs #include <paddock/backends/modal.hpp> and the target paddock::modal.");
};

}  // namespace paddock

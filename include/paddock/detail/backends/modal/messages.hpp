#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include <paddock/detail/io/protobuf_structs.hpp>

// The calls that paddock makes of Modal. A test holds each to Modal's published .proto files.
namespace paddock::detail::modal {

inline constexpr std::string_view control_service = "modal.client.ModalClient";
inline constexpr std::string_view router_service = "modal.task_command_router.TaskCommandRouter";

/// How a build or a sandbox ended.
struct Outcome {
  enum class Status : std::uint8_t { pending, success };

  Status status{};
  std::string exception{};
};

/// The details of an error.
struct RpcStatus {
  struct Any {
    std::string type_url{};
    std::string value{};
  };

  std::vector<Any> details{};
  static constexpr std::array tags{3};
};

struct RetryPolicy {
  float retry_after_secs = 0;
};

// The control plane.

struct AuthTokenGet {
  static constexpr std::string_view method = "AuthTokenGet";
  struct Response {
    std::string token{};
  };
};

struct AppGetOrCreate {
  static constexpr std::string_view method = "AppGetOrCreate";
  struct Response {
    std::string app_id{};
  };
  enum class Creation : std::uint8_t { if_missing = 1 };

  std::string app_name{};
  std::string environment_name{};
  Creation object_creation_type = Creation::if_missing;
};

struct EnvironmentSettings {
  std::string image_builder_version{};
};

struct EnvironmentMetadata {
  EnvironmentSettings settings{};
  static constexpr std::array tags{2};
};

struct EnvironmentGet {
  static constexpr std::string_view method = "EnvironmentGetOrCreate";
  struct Response {
    EnvironmentMetadata metadata{};
    static constexpr std::array tags{2};
  };

  std::string deployment_name{};
};

struct Image {
  std::vector<std::string> dockerfile_commands{};
  static constexpr std::array tags{6};
};

struct ImageGetOrCreate {
  static constexpr std::string_view method = "ImageGetOrCreate";
  struct Response {
    std::string image_id{};
    Outcome result{};
  };

  Image image{};
  std::string app_id{};
  std::string builder_version{};
  static constexpr std::array tags{2, 4, 9};
};

struct ImageJoin {
  static constexpr std::string_view method = "ImageJoinStreaming";
  struct Response {
    Outcome result{};
    std::string entry_id{};
    static constexpr std::array tags{1, 3};
  };

  std::string image_id{};
  float timeout = 0;
  std::string last_entry_id{};
};

struct ImageDelete {
  static constexpr std::string_view method = "ImageDelete";
  using Response = proto::Empty;

  std::string image_id{};
};

struct Gpu {
  std::uint32_t count = 0;
  std::string gpu_type{};
  static constexpr std::array tags{2, 4};
};

struct Resources {
  std::uint32_t memory_mb = 0;
  std::uint32_t milli_cpu = 0;
  Gpu gpu_config{};
  static constexpr std::array tags{2, 3, 4};
};

struct Placement {
  std::vector<std::string> regions{};
  static constexpr std::array tags{4};
};

struct Port {
  std::uint32_t port = 0;
};

struct Ports {
  std::vector<Port> ports{};
};

struct NetworkAccess {
  enum class Type : std::uint8_t { open = 1, blocked = 2, allowlist = 3 };

  Type network_access_type = Type::blocked;
  std::vector<std::string> allowed_domains{};
  static constexpr std::array tags{1, 3};
};

struct Definition {
  std::vector<std::string> entrypoint_args{};
  std::string image_id{};
  Resources resources{};
  std::uint32_t timeout_secs = 0;
  Placement scheduler_placement{};
  Ports open_ports{};
  NetworkAccess network_access{};
  std::string name{};
  std::uint32_t idle_timeout_secs = 0;
  static constexpr std::array tags{1, 3, 5, 7, 17, 20, 22, 30, 33};
};

struct Label {
  std::string tag_name{};
  std::string tag_value{};
};

// Modal calls labels `tags`, which is taken here, so those members are `tags_`.

struct SandboxCreate {
  static constexpr std::string_view method = "SandboxCreate";
  struct Response {
    std::string sandbox_id{};
  };

  std::string app_id{};
  Definition definition{};
  std::vector<Label> tags_{};
  static constexpr std::array tags{1, 2, 4};
};

struct SandboxInfo {
  std::string id{};
  double created_at = 0;
  std::vector<Label> tags_{};
  static constexpr std::array tags{1, 3, 6};
};

struct SandboxList {
  static constexpr std::string_view method = "SandboxList";
  struct Response {
    std::vector<SandboxInfo> sandboxes{};
  };

  std::string app_id{};
  std::string environment_name{};
  bool include_finished = true;
  std::vector<Label> tags_{};
  static constexpr std::array tags{1, 3, 4, 5};
};

struct SandboxTagsSet {
  static constexpr std::string_view method = "SandboxTagsSet";
  using Response = proto::Empty;

  std::string environment_name{};
  std::string sandbox_id{};
  std::vector<Label> tags_{};
};

struct SandboxGetTaskId {
  static constexpr std::string_view method = "SandboxGetTaskId";
  struct Response {
    std::string task_id{};
    Outcome task_result{};
  };

  std::string sandbox_id{};
  float timeout = 0;
};

struct SandboxWait {
  static constexpr std::string_view method = "SandboxWait";
  struct Response {
    Outcome result{};
  };

  std::string sandbox_id{};
};

struct SandboxTerminate {
  static constexpr std::string_view method = "SandboxTerminate";
  using Response = proto::Empty;

  std::string sandbox_id{};
};

struct Tunnel {
  std::string host{};
  std::uint32_t port = 0;
  std::uint32_t container_port = 0;
  static constexpr std::array tags{1, 2, 5};
};

struct SandboxGetTunnels {
  static constexpr std::string_view method = "SandboxGetTunnels";
  struct Response {
    std::vector<Tunnel> tunnels{};
    static constexpr std::array tags{2};
  };

  std::string sandbox_id{};
  float timeout = 0;
};

struct GetRouterAccess {
  static constexpr std::string_view method = "TaskGetCommandRouterAccess";
  struct Response {
    std::string jwt{};
    std::string url{};
  };

  std::string task_id{};
};

// The command router. Ids and offsets make each of these safe to repeat.

struct Pty {
  enum class Type : std::uint8_t { shell = 2 };

  bool enabled = true;
  std::uint32_t winsz_rows = 0;
  std::uint32_t winsz_cols = 0;
  Type pty_type = Type::shell;
  bool no_terminate_on_idle_stdin = true;
  static constexpr std::array tags{1, 2, 3, 7, 8};
};

struct ExecStart {
  static constexpr std::string_view method = "TaskExecStart";
  using Response = proto::Empty;
  enum class Output : std::uint8_t { discarded, piped };

  std::string task_id{};
  std::string exec_id{};
  std::vector<std::string> command_args{};
  Output stdout_config = Output::piped;
  Output stderr_config = Output::discarded;
  std::optional<Pty> pty_info{};
  static constexpr std::array tags{1, 2, 3, 4, 5, 9};
};

struct ExecWrite {
  static constexpr std::string_view method = "TaskExecStdinWrite";
  using Response = proto::Empty;

  std::string task_id{};
  std::string exec_id{};
  std::uint64_t offset = 0;
  std::string data{};
  bool eof = false;
};

struct ExecRead {
  static constexpr std::string_view method = "TaskExecStdioRead";
  struct Response {
    std::string data{};
  };
  enum class Stream : std::uint8_t { out, err };

  std::string task_id{};
  std::string exec_id{};
  std::uint64_t offset = 0;
  Stream file_descriptor = Stream::out;
};

struct ExecWait {
  static constexpr std::string_view method = "TaskExecWait";
  struct Response {
    std::optional<std::int32_t> code{};  ///< Empty if a signal ended it.
  };

  std::string task_id{};
  std::string exec_id{};
};

struct SnapshotFilesystem {
  static constexpr std::string_view method = "TaskSnapshotFilesystem";
  struct Response {
    std::string image_id{};
  };

  std::string task_id{};
  std::string snapshot_id{};
  std::int64_t ttl_seconds = 0;
};

}  // namespace paddock::detail::modal

#pragma once

#include <paddock/detail/io/grpc/grpc.hpp>

#include <grpc/byte_buffer.h>
#include <grpc/byte_buffer_reader.h>
#include <grpc/grpc.h>
#include <grpc/grpc_security.h>
#include <grpc/slice.h>
#include <grpc/support/time.h>
#if __has_include(<grpc/credentials.h>)
#include <grpc/credentials.h>
#endif

#include <algorithm>
#include <array>
#include <climits>
#include <cstring>
#include <mutex>
#include <span>

#include <paddock/core/secret.hpp>
#include <paddock/core/text.hpp>
#include <paddock/detail/core/ascii.hpp>
#include <paddock/detail/io/http/proxy.hpp>
#include <paddock/detail/platform/files.hpp>
#include <paddock/detail/platform/this_process.hpp>

// gRPC's C interface, which ties a program to no C++ ABI and no release of Abseil or protobuf.
namespace paddock::detail {
namespace libgrpc {

template <auto Release>
struct Releaser {
  void operator()(auto* handle) const { Release(handle); }
};
template <class T, auto Release>
using Owned = std::unique_ptr<T, Releaser<Release>>;
using Buffer = Owned<grpc_byte_buffer, ::grpc_byte_buffer_destroy>;

inline void close_queue(grpc_completion_queue* queue) {
  ::grpc_completion_queue_shutdown(queue);
  ::grpc_completion_queue_destroy(queue);
}

/// A copy, since gRPC's own threads may hold it after the call has returned.
class Slice {
 public:
  explicit Slice(std::string_view bytes) : slice_(::grpc_slice_from_copied_buffer(bytes.data(), bytes.size())) {}
  Slice(Slice&& other) noexcept : slice_(std::exchange(other.slice_, ::grpc_empty_slice())) {}
  Slice& operator=(Slice&&) = delete;
  ~Slice() { ::grpc_slice_unref(slice_); }

  grpc_slice& get() { return slice_; }

 private:
  grpc_slice slice_;
};

inline std::string_view view(const grpc_slice& slice) {
  return {reinterpret_cast<const char*>(GRPC_SLICE_START_PTR(slice)), GRPC_SLICE_LENGTH(slice)};
}

struct ReceivedMetadata {
  ReceivedMetadata() { ::grpc_metadata_array_init(&array); }
  ReceivedMetadata(const ReceivedMetadata&) = delete;
  ReceivedMetadata& operator=(const ReceivedMetadata&) = delete;
  ~ReceivedMetadata() { ::grpc_metadata_array_destroy(&array); }

  [[nodiscard]] std::string value(std::string_view name) const {
    for (const grpc_metadata& entry : std::span(array.metadata, array.count)) {
      if (view(entry.key) == name) return std::string(view(entry.value));
    }
    return {};
  }

  grpc_metadata_array array{};
};

inline std::string read_pem(const std::filesystem::path& path, std::string_view what, std::string_view kind) {
  std::string text = os::read_file(path);
  if (!ascii::contains(text, concat({kind, "-----"}))) {
    throw UserError(concat({what, " ", path.native(), " cannot be read, or holds no PEM ", ascii::lower(kind)}));
  }
  return text;
}

inline grpc_channel_credentials* tls_credentials(const GrpcTls& tls) {
  if (tls.certificate_file.empty() != tls.key_file.empty()) {
    throw UserError("a client certificate needs both certificate_file and key_file");
  }
  const std::filesystem::path ca_file = tls.ca_file.empty() ? ascii::variable("SSL_CERT_FILE") : tls.ca_file.native();
  const std::string roots = ca_file.empty() ? "" : read_pem(ca_file, "the CA file", "CERTIFICATE");
  const bool mutual = !tls.key_file.empty();
  const std::string key = mutual ? read_pem(tls.key_file, "the key file", "PRIVATE KEY") : "";
  const std::string chain = mutual ? read_pem(tls.certificate_file, "the certificate file", "CERTIFICATE") : "";
  grpc_ssl_pem_key_cert_pair pair{key.c_str(), chain.c_str()};
  return ::grpc_ssl_credentials_create_ex(roots.empty() ? nullptr : roots.c_str(), mutual ? &pair : nullptr, nullptr,
                                          nullptr);
}

inline grpc_arg argument(const char* name, int value) {
  return {GRPC_ARG_INTEGER, const_cast<char*>(name), {.integer = value}};
}

inline grpc_arg argument(const char* name, const std::string& value) {
  return {GRPC_ARG_STRING, const_cast<char*>(name), {.string = const_cast<char*>(value.c_str())}};
}

inline constexpr std::array<std::string_view, 16> code_names{
    "cancelled",      "unknown",           "invalid argument",   "deadline exceeded",   "not found",
    "already exists", "permission denied", "resource exhausted", "failed precondition", "aborted",
    "out of range",   "unimplemented",     "internal",           "unavailable",         "data loss",
    "unauthenticated"};

}  // namespace libgrpc

class GrpcChannel::Link {
 public:
  Link(Url server, GrpcOptions options)
      : server_(std::move(server)), options_(std::move(options)), proxy_(choose_proxy(server_, options_.proxy)) {
    // The threads that gRPC starts take no signals, so a program that waits for SIGTERM in one thread still gets it.
    const os::BlockedSignals blocked;
    // It is never shut down: that would race with the program's exit, for no gain.
    static std::once_flag started;
    std::call_once(started, ::grpc_init);
    credentials_.reset(server_.tls ? libgrpc::tls_credentials(options_.tls) : ::grpc_insecure_credentials_create());
    channel_ = open();
  }

  /// A channel that has failed to connect fails every call until its own back-off ends. Callers have their own
  /// back-off, so they get a new channel.
  std::shared_ptr<grpc_channel> channel() {
    const std::lock_guard lock(mutex_);
    if (::grpc_channel_check_connectivity_state(channel_.get(), 0) == GRPC_CHANNEL_TRANSIENT_FAILURE) channel_ = open();
    return channel_;
  }

  [[nodiscard]] const Url& server() const { return server_; }
  [[nodiscard]] std::size_t max_message_bytes() const { return options_.max_message_bytes; }

 private:
  [[nodiscard]] std::shared_ptr<grpc_channel> open() const {
    using libgrpc::argument;
    const std::string agent = concat({"paddock/", version});
    std::vector arguments{
        argument(GRPC_ARG_PRIMARY_USER_AGENT_STRING, agent),
        argument(GRPC_ARG_MAX_RECEIVE_MESSAGE_LENGTH,
                 static_cast<int>(std::min<std::size_t>(max_message_bytes(), INT_MAX))),
        argument(GRPC_ARG_USE_LOCAL_SUBCHANNEL_POOL, 1),
        // A record in the DNS could otherwise turn on retries.
        argument(GRPC_ARG_SERVICE_CONFIG_DISABLE_RESOLUTION, 1),
        // Pings find a connection that died silently during a long call.
        argument(GRPC_ARG_KEEPALIVE_TIME_MS, 30'000),
        argument(GRPC_ARG_KEEPALIVE_TIMEOUT_MS, 15'000),
        argument(GRPC_ARG_HTTP2_MAX_PINGS_WITHOUT_DATA, 0),
        argument(GRPC_ARG_ENABLE_HTTP_PROXY, proxy_ ? 1 : 0),
    };
    const std::string proxy = proxy_ ? "http://" + proxy_->endpoint() : "";
    if (proxy_) arguments.push_back(argument(GRPC_ARG_HTTP_PROXY, proxy));
    // As a header, since gRPC cannot read every password from a URL.
    const std::string login = proxy_ ? "Proxy-Authorization:Basic " + to_base64(proxy_->credentials.reveal()) : "";
    if (proxy_ && !proxy_->credentials.empty()) arguments.push_back(argument("grpc.http_connect_headers", login));
    if (const std::string& name = options_.tls.server_name; server_.tls && !name.empty()) {
      arguments.push_back(argument(GRPC_SSL_TARGET_NAME_OVERRIDE_ARG, name));
    }
    const grpc_channel_args list{arguments.size(), arguments.data()};
    const std::string target = "dns:///" + server_.endpoint();
    return {::grpc_channel_create(target.c_str(), credentials_.get(), &list), ::grpc_channel_destroy};
  }

  Url server_;
  GrpcOptions options_;
  std::optional<Url> proxy_;
  libgrpc::Owned<grpc_channel_credentials, ::grpc_channel_credentials_release> credentials_;
  std::mutex mutex_;
  std::shared_ptr<grpc_channel> channel_;
};

/// One call, made in batches of operations that each block. Destroying it before its end cancels it.
class GrpcChannel::Call {
 public:
  Call(Link& link, const GrpcRequest& request)
      : link_(link),
        request_(request),
        channel_(link.channel()),
        queue_(::grpc_completion_queue_create_for_pluck(nullptr)),
        call_(::grpc_channel_create_call(channel_.get(), nullptr, GRPC_PROPAGATE_DEFAULTS, queue_.get(),
                                         libgrpc::Slice(request.method).get(), nullptr, deadline(), nullptr)),
        on_stop_(request.stop, Cancel{call_.get()}) {}

  /// Adds the whole request to the batch.
  Call& send() {
    throw_if_stopped(request_.stop);
    if (request_.message.size() > link_.max_message_bytes()) {
      throw failure(GrpcError::Code::invalid_argument,
                    concat({"the request is larger than ", std::to_string(link_.max_message_bytes()), " bytes"}));
    }
    for (const auto& [name, value] : request_.metadata) add_metadata(name, value);
    auto& head = add(GRPC_OP_SEND_INITIAL_METADATA).send_initial_metadata;
    head.count = metadata_.size();
    head.metadata = metadata_.data();
    sent_.reset(::grpc_raw_byte_buffer_create(&libgrpc::Slice(request_.message).get(), 1));
    add(GRPC_OP_SEND_MESSAGE).send_message.send_message = sent_.get();
    add(GRPC_OP_SEND_CLOSE_FROM_CLIENT);
    add(GRPC_OP_RECV_INITIAL_METADATA).recv_initial_metadata.recv_initial_metadata = &head_.array;
    return *this;
  }

  /// Adds the call's end to the batch.
  Call& expect_status() {
    auto& end = add(GRPC_OP_RECV_STATUS_ON_CLIENT).recv_status_on_client;
    end.trailing_metadata = &trailer_.array;
    end.status = &status_;
    end.status_details = &reason_.get();
    return *this;
  }

  /// Runs the batch. Whether that worked shows in the status.
  Call& run() {
    const auto refusal = ::grpc_call_start_batch(call_.get(), batch_.data(), batch_.size(), this, nullptr);
    if (refusal != GRPC_CALL_OK) throw failure(GrpcError::Code::invalid_argument, ::grpc_call_error_to_string(refusal));
    ::grpc_completion_queue_pluck(queue_.get(), this, ::gpr_inf_future(GPR_CLOCK_REALTIME), nullptr);
    batch_.clear();
    return *this;
  }

  /// Runs the batch, and gives the next message if there is one.
  std::optional<std::string> receive() {
    grpc_byte_buffer* received = nullptr;
    add(GRPC_OP_RECV_MESSAGE).recv_message.recv_message = &received;
    run();
    const libgrpc::Buffer buffer(received);
    grpc_byte_buffer_reader reader;
    if (!buffer || ::grpc_byte_buffer_reader_init(&reader, buffer.get()) == 0) return std::nullopt;
    const libgrpc::Owned<grpc_byte_buffer_reader, ::grpc_byte_buffer_reader_destroy> reading(&reader);
    std::string message;
    message.reserve(::grpc_byte_buffer_length(buffer.get()));
    for (grpc_slice* part = nullptr; ::grpc_byte_buffer_reader_peek(&reader, &part) != 0;) {
      message += libgrpc::view(*part);
    }
    return message;
  }

  void check_status() {
    // gRPC stores whatever number the server sent, which need not be a value of the enum.
    int status = 0;
    static_assert(sizeof status == sizeof status_);
    std::memcpy(&status, &status_, sizeof status);
    if (status == GRPC_STATUS_OK) return;
    throw_if_stopped(request_.stop);
    const bool known = status > GRPC_STATUS_OK && status <= GRPC_STATUS_UNAUTHENTICATED;
    throw failure(known ? static_cast<GrpcError::Code>(status) : GrpcError::Code::unknown,
                  libgrpc::view(reason_.get()));
  }

  [[nodiscard]] GrpcError failure(GrpcError::Code code, std::string_view reason) const {
    const std::string_view name = request_.method.substr(request_.method.rfind('/') + 1);
    const std::string quoted = abridge(redact_secrets(to_utf8(reason)), limits::grpc_error_bytes);
    return {code,
            concat({name, " at ", link_.server().endpoint(), " failed (",
                    libgrpc::code_names.at(static_cast<std::size_t>(code) - 1), "): ", quoted}),
            trailer_.value("grpc-status-details-bin")};
  }

 private:
  struct Cancel {
    grpc_call* call;
    void operator()() const { ::grpc_call_cancel(call, nullptr); }
  };

  [[nodiscard]] gpr_timespec deadline() const {
    if (!request_.timeout) return ::gpr_inf_future(GPR_CLOCK_MONOTONIC);
    return ::gpr_time_add(::gpr_now(GPR_CLOCK_MONOTONIC),
                          ::gpr_time_from_millis(std::min(*request_.timeout, longest_wait).count(), GPR_TIMESPAN));
  }

  grpc_op::grpc_op_data& add(grpc_op_type type) {
    batch_.emplace_back().op = type;
    return batch_.back().data;
  }

  void add_metadata(std::string_view name, std::string_view value) {
    grpc_metadata& entry = metadata_.emplace_back();
    entry.key = slices_.emplace_back(name).get();
    entry.value = slices_.emplace_back(value).get();
    // gRPC would refuse these too, but after logging them.
    if (::grpc_header_key_is_legal(entry.key) == 0 || ::grpc_header_nonbin_value_is_legal(entry.value) == 0) {
      throw UserError(
          concat({"the header ", printable(name), " cannot be sent: it holds a character that gRPC forbids"}));
    }
  }

  Link& link_;
  const GrpcRequest& request_;
  std::vector<libgrpc::Slice> slices_;
  std::vector<grpc_metadata> metadata_;
  std::vector<grpc_op> batch_;
  libgrpc::Buffer sent_;
  libgrpc::ReceivedMetadata head_;
  libgrpc::ReceivedMetadata trailer_;
  grpc_status_code status_ = GRPC_STATUS_UNKNOWN;
  libgrpc::Slice reason_{""};
  std::shared_ptr<grpc_channel> channel_;
  libgrpc::Owned<grpc_completion_queue, libgrpc::close_queue> queue_;
  libgrpc::Owned<grpc_call, ::grpc_call_unref> call_;
  std::stop_callback<Cancel> on_stop_;
};

PADDOCK_INLINE GrpcChannel::GrpcChannel(Url server, GrpcOptions options)
    : link_(std::make_shared<Link>(std::move(server), std::move(options))) {}

PADDOCK_INLINE std::string GrpcChannel::call(const GrpcRequest& request) const {
  Call exchange(*link_, request);
  auto message = exchange.send().expect_status().receive();
  exchange.check_status();
  if (!message) throw exchange.failure(GrpcError::Code::internal, "the response holds no message");
  return std::move(*message);
}

PADDOCK_INLINE void GrpcChannel::stream(const GrpcRequest& request,
                                        const std::function<bool(std::string_view)>& on_message) const {
  Call exchange(*link_, request);
  exchange.send();
  while (const auto message = exchange.receive()) {
    if (!on_message(*message)) return;
  }
  exchange.expect_status().run().check_status();
}

}  // namespace paddock::detail

#pragma once

#include <atomic>
#include <cstdint>
#include <optional>
#include <stop_token>
#include <string>
#include <string_view>

#include <paddock/core/json.hpp>
#include <paddock/durable/engine.hpp>
#include <paddock/durable/restate_options.hpp>
#include <paddock/net/http.hpp>

// Needs the CMake component `restate`.
namespace paddock::durable {

/// Executes runs as workflows on a Restate server that speaks version 7 of the service protocol. `serve` listens for
/// the server's requests, so put all workers behind one address. Workers on one machine may share a port.
class Restate final : public Engine {
 public:
  /// Throws UserError for an invalid option. It sends no request.
  PADDOCK_INLINE explicit Restate(RestateOptions options = {});

  PADDOCK_INLINE bool start(const Cursor& first, const std::stop_token& stop) override;
  PADDOCK_INLINE void decide(const std::string& run, const std::string& decision, std::int64_t taken,
                             const std::stop_token& stop) override;
  PADDOCK_INLINE void cancel(const std::string& run, const std::stop_token& stop) override;
  [[nodiscard]] PADDOCK_INLINE std::optional<EngineRun> find(const std::string& run,
                                                             const std::stop_token& stop) override;

  /// Throws UserError if it cannot listen. Like any server of cpp-httplib's, it makes the process ignore SIGPIPE.
  PADDOCK_INLINE void serve(Worker& worker, const std::stop_token& stop) override;

  /// How many bytes of journals the server has replayed to `serve`.
  [[nodiscard]] std::uint64_t replayed_bytes() const { return replayed_bytes_; }

 private:
  PADDOCK_INLINE detail::HttpResponse send_request(const detail::HttpClient& server, std::string_view method,
                                                   const std::string& path, std::string_view body,
                                                   const std::stop_token& stop) const;
  PADDOCK_INLINE Json invoke(const std::string& run, std::string_view handler, std::string_view body,
                             const std::stop_token& stop) const;
  PADDOCK_INLINE void register_address(const Worker& worker, const std::stop_token& stop) const;

  RestateOptions options_;
  detail::HttpClient ingress_;
  std::optional<detail::HttpClient> admin_;
  std::atomic<std::uint64_t> replayed_bytes_ = 0;
};

}  // namespace paddock::durable

#ifndef PADDOCK_COMPILED
#include <paddock/detail/durable/restate/restate.ipp>
#endif

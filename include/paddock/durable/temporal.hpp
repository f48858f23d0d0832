#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <stop_token>
#include <string>

#include <paddock/core/config.hpp>
#include <paddock/durable/engine.hpp>
#include <paddock/durable/temporal/options.hpp>

namespace paddock::detail::temporal {
class Service;
}  // namespace paddock::detail::temporal

namespace paddock::durable {

/// Executes durable runs on Temporal. Each run is a workflow with the run's id, each step is an activity, and each
/// decision is a signal. Workers only make outgoing connections. Needs the component `paddock::temporal`.
class Temporal final : public Engine {
 public:
  /// Throws UserError for invalid options. It does not connect until the first call.
  PADDOCK_INLINE explicit Temporal(TemporalOptions options = TemporalOptions::from_env());

  PADDOCK_INLINE bool start(const Cursor& first, const std::stop_token& stop) override;
  PADDOCK_INLINE void decide(const std::string& run, const std::string& decision, std::int64_t taken,
                             const std::stop_token& stop) override;
  PADDOCK_INLINE void cancel(const std::string& run, const std::stop_token& stop) override;
  [[nodiscard]] PADDOCK_INLINE std::optional<EngineRun> find(const std::string& run,
                                                             const std::stop_token& stop) override;

  /// Throws EngineError if the server's first response rejects the key, or says that the namespace does not exist.
  PADDOCK_INLINE void serve(Worker& worker, const std::stop_token& stop) override;

  /// How many bytes of workflow tasks and histories the server has sent.
  [[nodiscard]] PADDOCK_INLINE std::uint64_t replayed_bytes() const;

 private:
  std::shared_ptr<const detail::temporal::Service> service_;
};

}  // namespace paddock::durable

#ifndef PADDOCK_COMPILED
#include <paddock/detail/durable/temporal/temporal.ipp>
#endif

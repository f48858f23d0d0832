#pragma once

#include <paddock/durable/temporal/options.hpp>

#include <utility>

#include <paddock/core/text.hpp>
#include <paddock/detail/core/ascii.hpp>

namespace paddock::detail::temporal {

PADDOCK_INLINE std::string with_port(std::string_view address) {
  const bool has_port = ascii::number<int>(address.substr(address.rfind(':') + 1)).has_value();
  return concat({address, has_port ? "" : ":7233"});
}

}  // namespace paddock::detail::temporal

namespace paddock::durable {

PADDOCK_INLINE TemporalOptions TemporalOptions::from_env() {
  namespace ascii = detail::ascii;
  const auto read = [](const char* name, auto& target) {
    if (std::string value = ascii::variable(name); !value.empty()) target = std::move(value);
  };
  TemporalOptions options;
  read("TEMPORAL_ADDRESS", options.address);
  read("TEMPORAL_NAMESPACE", options.namespace_name);
  read("TEMPORAL_TASK_QUEUE", options.task_queue);
  read("TEMPORAL_API_KEY", options.api_key);

  const std::string tls = ascii::lower(ascii::variable("TEMPORAL_TLS"));
  const bool on = tls == "true" || tls == "1";
  const bool off = tls == "false" || tls == "0";
  if (!on && !off && !tls.empty()) throw UserError("TEMPORAL_TLS must be true or false");
  if (!tls.empty()) {
    const std::string_view scheme = on ? "https://" : "http://";
    if (!ascii::contains(options.address, "://")) {
      options.address = detail::concat({scheme, detail::temporal::with_port(options.address)});
    }
    if (!ascii::lower(options.address).starts_with(scheme)) {
      throw UserError("TEMPORAL_TLS disagrees with the scheme of TEMPORAL_ADDRESS");
    }
  }
  if (off) return options;
  read("TEMPORAL_TLS_SERVER_CA_CERT_PATH", options.ca_file);
  read("TEMPORAL_TLS_CLIENT_CERT_PATH", options.certificate_file);
  read("TEMPORAL_TLS_CLIENT_KEY_PATH", options.key_file);
  read("TEMPORAL_TLS_SERVER_NAME", options.server_name);
  return options;
}

}  // namespace paddock::durable

#pragma once

#include <paddock/durable/temporal/options.hpp>

#include <utility>

#include <paddock/core/text.hpp>
#include <paddock/net/ascii.hpp>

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
    std::string value = ascii::variable(name);
    if (value.empty()) return false;
    target = std::move(value);
    return true;
  };
  TemporalOptions options;
  read("TEMPORAL_ADDRESS", options.address);
  read("TEMPORAL_NAMESPACE", options.namespace_name);
  read("TEMPORAL_TASK_QUEUE", options.task_queue);
  read("TEMPORAL_API_KEY", options.api_key);

  GrpcTls tls;
  bool named = read("TEMPORAL_TLS_SERVER_CA_CERT_PATH", tls.ca_file);
  named |= read("TEMPORAL_TLS_CLIENT_CERT_PATH", tls.certificate_file);
  named |= read("TEMPORAL_TLS_CLIENT_KEY_PATH", tls.key_file);
  named |= read("TEMPORAL_TLS_SERVER_NAME", tls.server_name);

  const std::string wanted = ascii::lower(ascii::variable("TEMPORAL_TLS"));
  if (wanted == "false" || wanted == "0") {
    if (!ascii::contains(options.address, "://"))
      options.address = "http://" + detail::temporal::with_port(options.address);
  } else if (wanted == "true" || wanted == "1" || (wanted.empty() && named)) {
    options.tls = std::move(tls);
  } else if (!wanted.empty()) {
    throw UserError("TEMPORAL_TLS must be true or false");
  }
  return options;
}

}  // namespace paddock::durable

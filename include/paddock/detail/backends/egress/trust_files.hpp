#pragma once

#include <array>
#include <map>
#include <string>
#include <string_view>

#include <paddock/backends/limits.hpp>
#include <paddock/core/text.hpp>
#include <paddock/detail/core/ascii.hpp>
#include <paddock/detail/platform/small_files.hpp>

// How the programs of a sandbox with secrets come to trust its proxy.
namespace paddock::detail {

/// Where commands find the files, read-only.
inline constexpr std::string_view trust_folder = "/.paddock/tls";
inline constexpr std::string_view authority_file_name = "authority.pem";
inline constexpr std::string_view bundle_file_name = "bundle.pem";

/// Where Linux distributions keep the authorities that they trust.
inline constexpr std::array system_bundle_paths{"/etc/ssl/certs/ca-certificates.crt",
                                                "/etc/pki/tls/certs/ca-bundle.crt", "/etc/ssl/ca-bundle.pem",
                                                "/etc/ssl/cert.pem"};

/// The certificates in PEM text, without the private keys that such a file may hold too.
inline std::string certificates_in(std::string_view text) {
  constexpr std::string_view first = "-----BEGIN CERTIFICATE-----";
  constexpr std::string_view last = "-----END CERTIFICATE-----";
  std::string found;
  for (auto at = text.find(first); at != std::string_view::npos; at = text.find(first)) {
    text.remove_prefix(at + first.size());
    const std::string_view body = text.substr(0, text.find('-'));  // base64 has no hyphen
    if (text.substr(body.size()).starts_with(last)) found += concat({first, body, last, "\n"});
  }
  return found;
}

/// The authorities of this machine, and those that the user has added with SSL_CERT_FILE.
inline std::string host_authorities() {
  const auto read = [](const std::string& path) {
    return certificates_in(read_small_file(path, limits::certificate_bundle_bytes));
  };
  std::string found;
  for (const char* path : system_bundle_paths) {
    if (found.empty()) found = read(path);
  }
  const std::string added = read(ascii::variable("SSL_CERT_FILE"));
  return added == found ? found : found + added;
}

/// Most of these replace a program's own list, so they name the bundle, which has the usual authorities too.
inline std::map<std::string, std::string> trust_environment() {
  std::map<std::string, std::string> variables;
  for (const char* name : {"SSL_CERT_FILE", "CURL_CA_BUNDLE", "GIT_SSL_CAINFO", "REQUESTS_CA_BUNDLE", "PIP_CERT",
                           "CARGO_HTTP_CAINFO", "AWS_CA_BUNDLE", "npm_config_cafile"}) {
    variables[name] = concat({trust_folder, "/", bundle_file_name});
  }
  for (const char* name : {"NODE_EXTRA_CA_CERTS", "DENO_CERT"}) {
    variables[name] = concat({trust_folder, "/", authority_file_name});
  }
  return variables;
}

}  // namespace paddock::detail

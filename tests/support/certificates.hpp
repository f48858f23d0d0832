#pragma once

#include <cstdlib>
#include <filesystem>
#include <string>

#include "support/support.hpp"

namespace support {

/// A self-signed certificate and its key, made by the `openssl` program.
class Certificate {
 public:
  /// `names` is as in `DNS:localhost,IP:127.0.0.1`.
  explicit Certificate(const std::string& names = "DNS:localhost,IP:127.0.0.1") {
    const std::string command =
        "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -days 1 -subj /O=test "
        "-addext subjectAltName=" +
        names + " -keyout '" + key().string() + "' -out '" + file().string() + "' 2>/dev/null";
    if (std::system(command.c_str()) != 0) missing("openssl on PATH");
  }

  [[nodiscard]] std::filesystem::path file() const { return folder_ / "certificate.pem"; }
  [[nodiscard]] std::filesystem::path key() const { return folder_ / "key.pem"; }

 private:
  TempDir folder_;
};

}  // namespace support

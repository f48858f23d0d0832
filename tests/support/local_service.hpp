#pragma once

#include <sys/types.h>

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "support/support.hpp"

namespace fleet {
class Service;
}

namespace support {

/// Polls until `condition` holds. Throws after two minutes.
void wait_until(const std::function<bool()>& condition);

/// A port of 127.0.0.1 that nothing listens on at the moment, and that no other test is given.
int free_port();

/// A real server, found on PATH, that lives as long as this object. Without the program, the test calls `missing`.
class LocalService {
 public:
  /// Returns once `ready` holds. A server that exits first is started again; the third time, this throws with its
  /// output.
  LocalService(const std::vector<std::string>& command, const std::function<bool()>& ready);
  ~LocalService();
  LocalService(const LocalService&) = delete;
  LocalService& operator=(const LocalService&) = delete;

  [[nodiscard]] pid_t pid() const;

  /// Its standard output and error so far.
  [[nodiscard]] std::string output() const { return read_file(folder_ / "output"); }

 private:
  TempDir folder_;
  std::unique_ptr<fleet::Service> process_;
};

/// Whether a GET of `url` gets a response with this status; with 0, any response.
bool answers(const std::string& url, int status = 0);

/// Sets an environment variable, or with null unsets it, until the end of the scope.
class ScopedVariable {
 public:
  ScopedVariable(const char* name, const char* value);
  ScopedVariable(const char* name, const std::string& value) : ScopedVariable(name, value.c_str()) {}
  ~ScopedVariable();
  ScopedVariable(const ScopedVariable&) = delete;
  ScopedVariable& operator=(const ScopedVariable&) = delete;

 private:
  const char* name_;
  std::optional<std::string> before_;
};

}  // namespace support

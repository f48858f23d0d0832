#include "support/local_service.hpp"

#include <chrono>
#include <cstdlib>
#include <stdexcept>
#include <thread>

#include <paddock/net/http.hpp>

#include "../../examples/durable/service.hpp"

namespace support {

void wait_until(const std::function<bool()>& condition) {
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::minutes(2);
  while (!condition()) {
    if (std::chrono::steady_clock::now() > deadline) throw std::runtime_error("the awaited condition never held");
    std::this_thread::sleep_for(std::chrono::milliseconds(5));
  }
}

int free_port() { return fleet::free_port(); }

bool answers(const std::string& url, int status) {
  try {
    return pd::detail::HttpClient(url, {.proxy = ""}).send({.method = "GET"}).status == status || status == 0;
  } catch (const pd::HttpError&) {
    return false;
  }
}

LocalService::LocalService(const std::vector<std::string>& command, const std::function<bool()>& ready)
    : process_(std::make_unique<fleet::Service>(command, fleet::Variables(), folder_ / "output")) {
  try {
    process_->await_start(ready);
  } catch (const fleet::MissingProgram& error) {
    missing(error.what());
  }
}

LocalService::~LocalService() = default;

pid_t LocalService::pid() const { return process_->pid(); }

namespace {
void set_variable(const char* name, const char* value) {
  value != nullptr ? ::setenv(name, value, 1) : ::unsetenv(name);
}
}  // namespace

ScopedVariable::ScopedVariable(const char* name, const char* value) : name_(name) {
  if (const char* before = std::getenv(name)) before_ = before;
  set_variable(name, value);
}

ScopedVariable::~ScopedVariable() { set_variable(name_, before_ ? before_->c_str() : nullptr); }

}  // namespace support

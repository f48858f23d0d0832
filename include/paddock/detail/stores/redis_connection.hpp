#pragma once

#include <hiredis/hiredis.h>

#include <array>
#include <cerrno>
#include <chrono>
#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <system_error>
#include <utility>
#include <vector>

#include <paddock/core/error.hpp>
#include <paddock/core/secret.hpp>
#include <paddock/core/stop.hpp>
#include <paddock/core/text.hpp>
#include <paddock/detail/io/retry.hpp>
#include <paddock/detail/platform/files.hpp>
#include <paddock/detail/platform/sockets.hpp>

namespace paddock {

struct RedisOptions {
  std::string host = "127.0.0.1";
  int port = 6379;
  std::filesystem::path socket{};  ///< A Unix socket, used in place of the host and port.
  std::string user{};
  Secret password{};
  int database = 0;
  std::string key_prefix = "paddock:";
  std::optional<Duration> time_to_live{};      ///< The conversation expires this long after its last append.
  Duration timeout = std::chrono::seconds(5);  ///< For connecting, and for each silence of the server.
};

namespace detail {

/// A connection that is made again when it breaks, for one thread at a time.
class RedisConnection {
 public:
  using Command = std::vector<std::string>;
  using Reply = std::unique_ptr<redisReply, decltype(&freeReplyObject)>;

  explicit RedisConnection(RedisOptions options) : options_(std::move(options)) {
    if (options_.timeout <= Duration::zero() || options_.time_to_live.value_or(Duration(1)) <= Duration::zero()) {
      throw UserError("RedisOptions: timeout and time_to_live must be positive");
    }
    call({"PING"});
  }

  [[nodiscard]] const RedisOptions& options() const { return options_; }

  /// A command whose reply is lost is sent again, so it must be safe to repeat.
  Reply call(const Command& command) {
    bool first = true;
    const auto attempt = [&] {
      if (!std::exchange(first, false) || !context_) connect();
      return exchange(command);
    };
    // The first failure is most often an idle connection that the server has closed, so its retry comes at once.
    // The second waits for at least half a second.
    constexpr RetryLimits retries{
        .attempts = 3, .first_pause = Duration(1), .longest_pause = Duration(700), .growth = 700};
    try {
      return retry<Unavailable>(retries, {}, attempt);
    } catch (const Unavailable& error) {
      fail(error.what());
    }
  }

 private:
  struct Unavailable : std::runtime_error {
    using std::runtime_error::runtime_error;
  };

  [[noreturn]] void fail(std::string_view cause) {
    context_.reset();  // it may not have logged in
    const std::string address = options_.socket.empty() ? concat({options_.host, ":", std::to_string(options_.port)})
                                                        : options_.socket.string();
    throw StoreError(concat({"Redis at ", address, ": ", printable(options_.password.redact(std::string(cause)))}));
  }

  [[noreturn]] static void broken(std::string_view cause) {
    throw Unavailable(std::string(errno == EAGAIN ? "timed out" : cause));
  }

  void connect() {
    const auto milliseconds = options_.timeout.count();
    const timeval timeout{.tv_sec = milliseconds / 1000, .tv_usec = milliseconds % 1000 * 1000};
    context_.reset(options_.socket.empty() ? redisConnectWithTimeout(options_.host.c_str(), options_.port, timeout)
                                           : redisConnectUnixWithTimeout(options_.socket.c_str(), timeout));
    if (!context_) throw std::bad_alloc();
    if (context_->err != 0 || redisSetTimeout(context_.get(), timeout) != REDIS_OK) throw Unavailable(context_->errstr);
    os::set_close_on_exec(context_->fd);
    if (!options_.user.empty()) {
      exchange({"AUTH", options_.user, options_.password.reveal()});
    } else if (!options_.password.empty()) {
      exchange({"AUTH", options_.password.reveal()});
    }
    if (options_.database != 0) exchange({"SELECT", std::to_string(options_.database)});
  }

  // hiredis would write it in a way that raises SIGPIPE.
  void send(const Command& command) {
    std::vector<const char*> words;
    std::vector<std::size_t> sizes;
    for (const std::string& word : command) {
      words.push_back(word.data());
      sizes.push_back(word.size());
    }
    char* formatted = nullptr;
    const auto size = redisFormatCommandArgv(&formatted, static_cast<int>(words.size()), words.data(), sizes.data());
    if (size < 0) throw std::bad_alloc();
    const std::unique_ptr<char, decltype(&redisFreeCommand)> owner(formatted, redisFreeCommand);
    for (std::string_view rest(formatted, static_cast<std::size_t>(size)); !rest.empty();) {
      const auto sent = os::send(context_->fd, rest);
      if (!sent && errno != EINTR) broken(std::generic_category().message(errno));
      rest.remove_prefix(sent.value_or(0));
    }
  }

  Reply exchange(const Command& command) {
    send(command);
    void* received = nullptr;
    errno = 0;
    if (redisGetReply(context_.get(), &received) != REDIS_OK) broken(context_->errstr);
    Reply reply(static_cast<redisReply*>(received), freeReplyObject);
    if (reply->type != REDIS_REPLY_ERROR) return reply;
    const std::string message(reply->str, reply->len);
    // A server that has just restarted, or has stepped down in a failover.
    if (message.starts_with("LOADING") || message.starts_with("READONLY")) throw Unavailable(message);
    fail(message);
  }

  RedisOptions options_;
  std::unique_ptr<redisContext, decltype(&redisFree)> context_{nullptr, redisFree};
};

}  // namespace detail
}  // namespace paddock

#pragma once

#include <hiredis/hiredis.h>

#include <cerrno>
#include <memory>
#include <string>
#include <string_view>
#include <system_error>
#include <utility>
#include <vector>

#include <paddock/core/error.hpp>
#include <paddock/core/text.hpp>
#include <paddock/detail/io/retry.hpp>
#include <paddock/detail/platform/files.hpp>
#include <paddock/detail/platform/sockets.hpp>
#include <paddock/stores/redis_options.hpp>

namespace paddock::detail {

/// A Redis connection that reconnects when it breaks. Only one thread may use it at a time.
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
    context_.reset();  // The connection may not be logged in.
    const std::string address = options_.socket.empty() ? concat({options_.host, ":", std::to_string(options_.port)})
                                                        : options_.socket.string();
    throw StoreError(concat({"Redis at ", address, ": ", printable(options_.password.redact(std::string(cause)))}));
  }

  [[noreturn]] static void throw_unavailable(std::string_view cause) {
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

  // This does not use hiredis, whose writes can raise SIGPIPE.
  void send(const Command& command) {
    std::string bytes = concat({"*", std::to_string(command.size()), "\r\n"});
    for (const std::string& word : command)
      bytes.append("$" + std::to_string(word.size()) + "\r\n").append(word).append("\r\n");
    for (std::string_view rest = bytes; !rest.empty();) {
      const auto sent = os::send(context_->fd, rest);
      if (!sent && errno != EINTR) throw_unavailable(std::generic_category().message(errno));
      rest.remove_prefix(sent.value_or(0));
    }
  }

  Reply exchange(const Command& command) {
    send(command);
    void* received = nullptr;
    errno = 0;
    if (redisGetReply(context_.get(), &received) != REDIS_OK) throw_unavailable(context_->errstr);
    Reply reply(static_cast<redisReply*>(received), freeReplyObject);
    if (reply->type != REDIS_REPLY_ERROR) return reply;
    const std::string message(reply->str, reply->len);
    // These come from a server that has just restarted, or has become a replica in a failover.
    if (message.starts_with("LOADING") || message.starts_with("READONLY")) throw Unavailable(message);
    fail(message);
  }

  RedisOptions options_;
  std::unique_ptr<redisContext, decltype(&redisFree)> context_{nullptr, redisFree};
};

}  // namespace paddock::detail

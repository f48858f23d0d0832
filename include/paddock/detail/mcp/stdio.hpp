#pragma once

#include <array>
#include <cerrno>
#include <deque>
#include <mutex>
#include <optional>
#include <string>
#include <thread>

#include <paddock/detail/core/lines.hpp>
#include <paddock/detail/io/line_splitter.hpp>
#include <paddock/detail/mcp/channel.hpp>
#include <paddock/detail/mcp/server_process.hpp>
#include <paddock/detail/platform/files.hpp>
#include <paddock/detail/platform/streams.hpp>
#include <paddock/detail/platform/this_process.hpp>

namespace paddock::detail::mcp {

/// Returns the message on a line, or nothing for a banner or a log line. Throws RequestError for a malformed message.
inline std::optional<Json> parse_line(std::string_view line) {
  line = ascii::trim(lines::without_bom(line));
  const auto brace = line.find('{');
  if (brace == std::string_view::npos) return std::nullopt;
  const bool names_protocol = ascii::contains(line, R"("jsonrpc")");
  const auto before = ascii::trim(line.substr(0, brace));
  if (line.starts_with(R"({")") || (names_protocol && (before.empty() || before == "["))) return parse_message(line);

  // A banner without a newline may precede the first response. A request in that position is only a log entry.
  if (!names_protocol || !Json::accept(line.substr(brace))) return std::nullopt;
  Json message = parse_message(line.substr(brace));
  if (message.contains("method")) return std::nullopt;
  return std::optional<Json>(std::in_place, std::move(message));
}

/// The stdio transport. One thread does all I/O without blocking on a pipe, so a server that floods its output or stops
/// reading blocks no caller.
class StdioChannel final : public Channel {
 public:
  StdioChannel(const McpStdio& plan, std::size_t limit, Mailbox& mailbox)
      : mailbox_(mailbox), on_stderr_(plan.on_stderr), limit_(limit), program_(plan), lines_(limit) {}

  [[nodiscard]] Transport transport() const override { return Transport::stdio; }

  [[nodiscard]] std::jthread start(OutgoingRequest request) override {
    enqueue(std::move(request.text));
    return {};
  }

  void post(const Json& message, Duration /*limit*/, const std::stop_token& /*stop*/) override {
    std::unique_lock lock(mutex_);
    if (unwritten_bytes_ > limit_) throw RequestError(Kind::timeout, {"does not read its input"});
    lock.unlock();
    enqueue(dump_json(message));
  }

  [[nodiscard]] std::string diagnostics() const override {
    const std::scoped_lock lock(mutex_);
    const std::string masked = strict_masker()(recent_output_);
    const auto tail = ascii::trim(utf8_tail(masked, limits::mcp_quoted_bytes));
    return tail.empty() ? "" : ". It last printed: " + printable(tail);
  }

 private:
  void wake() const { os::set_event(wakeup_); }

  void enqueue(std::string text) {
    const std::scoped_lock lock(mutex_);
    unwritten_bytes_ += unwritten_.emplace_back(std::move(text += '\n')).size();
    wake();
  }

  void serve(const std::stop_token& stop) {
    os::block_sigpipe();
    const std::stop_callback waker(stop, [this] { wake(); });
    try {
      while (!stop.stop_requested() && poll_once()) continue;
      write_input();
      mailbox_.stop_accepting(RequestError(Kind::lost, {"has ended"}));
      const auto code = program_.end();
      read_errors();
      mailbox_.close(
          RequestError(Kind::lost, {code ? "exited with code " + std::to_string(*code) : "hung up", diagnostics()}));
      return;
    } catch (const RequestError& failure) {
      mailbox_.close(failure);
    } catch (const std::exception& error) {
      mailbox_.close(RequestError(Kind::lost, {"was stopped: ", error.what()}));
    }
    program_.output() = Fd();
    if (program_.exit()) program_.end();
  }

  /// Waits for I/O and performs it. Returns false once the server's output has ended.
  bool poll_once() {
    std::unique_lock lock(mutex_);
    std::array<os::PollItem, 5> watched{{{program_.output().get()},
                                         {program_.errors().get()},
                                         {unwritten_.empty() ? -1 : program_.input().get(), true},
                                         {wakeup_.get()},
                                         {program_.exit().get()}}};
    lock.unlock();
    os_require(os::poll_through_signals(watched, -1) != os::Polled::failed, "cannot wait for the server");
    const auto& [output, errors, input, wakeup, exit] = watched;
    if (wakeup.ready) os::clear_event(wakeup_);
    if (input.ready) write_input();
    if (errors.ready) read_errors();
    const std::string_view bytes = read_from(program_.output());
    const auto on_line = [this](std::string_view line) { take_line(line); };
    lines_.feed(bytes, on_line);
    if (program_.output() && (!exit.ready || !bytes.empty())) return true;
    lines_.feed("\n", on_line);
    return false;
  }

  /// Reads what is available, and closes the pipe at end of file.
  std::string_view read_from(Fd& pipe) {
    const auto got = pipe ? os::read(pipe, buffer_) : std::nullopt;
    if (got == 0U) pipe = Fd();
    return {buffer_.data(), got.value_or(0)};
  }

  void write_input() {
    const std::scoped_lock lock(mutex_);
    while (!unwritten_.empty()) {
      const std::string_view rest = std::string_view(unwritten_.front()).substr(written_);
      const auto sent = os::write(program_.input(), rest);
      if (!sent && errno != EPIPE) return;
      // EPIPE is ignored, because the server's remaining output explains the failure better.
      written_ += sent.value_or(rest.size());
      if (written_ < unwritten_.front().size()) return;
      unwritten_bytes_ -= std::exchange(written_, 0);
      unwritten_.pop_front();
    }
  }

  void read_errors() {
    const std::string_view bytes = read_from(program_.errors());
    remember(bytes);
    if (on_stderr_ && !bytes.empty()) on_stderr_(bytes);
  }

  void remember(std::string_view words) {
    // This is more than is quoted, so that a secret at the cut is still masked.
    constexpr std::size_t kept = 16 * limits::kib;
    const std::scoped_lock lock(mutex_);
    recent_output_ += words.substr(words.size() - std::min(words.size(), kept));
    if (recent_output_.size() > 2 * kept) recent_output_.erase(0, recent_output_.size() - kept);
  }

  void take_line(std::string_view line) {
    if (line.size() > limit_) throw oversized(limit_);
    try {
      if (auto message = parse_line(line)) {
        for (const Json& reply : mailbox_.deliver(std::move(*message))) try_post(reply);
      } else if (!line.empty()) {
        remember(line);
        remember("\n");
      }
    } catch (const RequestError& failure) {
      mailbox_.fail_all(failure);  // The message could have been for any request.
    }
  }

  Mailbox& mailbox_;
  std::function<void(std::string_view)> on_stderr_;
  std::size_t limit_;
  Fd wakeup_ = os::make_event();

  // Only the I/O thread uses these.
  ServerProcess program_;
  LineSplitter lines_;
  std::array<char, 64 * limits::kib> buffer_{};

  mutable std::mutex mutex_;
  std::deque<std::string> unwritten_;
  std::size_t unwritten_bytes_ = 0;
  std::size_t written_ = 0;  // Counts bytes of `unwritten_.front()`.
  std::string recent_output_;

  std::jthread thread_{[this](const std::stop_token& stop) { serve(stop); }};
};

}  // namespace paddock::detail::mcp

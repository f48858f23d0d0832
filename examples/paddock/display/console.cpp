#include "console.hpp"

#include <poll.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <system_error>

#include <paddock/core/text.hpp>

namespace program {
namespace {

/// Returns 0, or the error.
int write_all(int descriptor, std::string_view bytes) {
  while (!bytes.empty()) {
    const auto written = ::write(descriptor, bytes.data(), bytes.size());
    if (written >= 0) {
      bytes.remove_prefix(static_cast<std::size_t>(written));
    } else if (errno == EAGAIN) {
      pollfd writable{descriptor, POLLOUT, 0};
      ::poll(&writable, 1, -1);
    } else if (errno != EINTR) {
      return errno;
    }
  }
  return 0;
}

std::string_view progress_verb(pd::Progress::Step step) {
  if (step == pd::Progress::Step::copying) return "Copying";
  return step == pd::Progress::Step::reading ? "Taking a snapshot" : "Restoring";
}

}  // namespace

Style patch_style(std::string_view line) {
  if (line.starts_with("*** ") || line.starts_with("diff --git ")) return Style::bold;
  if (line.starts_with('+')) return Style::green;
  return line.starts_with('-') ? Style::red : Style::plain;
}

Console::Stream::Stream(int number)
    : descriptor(number), terminal(::isatty(number) != 0), escapes(terminal && variable("TERM") != "dumb") {}

Console::Console(bool json)
    : out_(STDOUT_FILENO), err_(STDERR_FILENO), said_(json ? err_ : out_), colours_(variable("NO_COLOR").empty()) {}

bool Console::interactive() const { return err_.terminal && ::isatty(STDIN_FILENO) != 0; }

void Console::say(std::string_view line, Style style) { write(said_, line, style, "\n"); }

void Console::note(std::string_view line, Style style) { write(err_, line, style, "\n"); }

void Console::warn(std::string_view message) { note("warning: " + std::string(message), Style::yellow); }

void Console::error(std::string_view message) { note("paddock: " + std::string(message), Style::red); }

void Console::write(const Stream& stream, std::string_view text, Style style, std::string_view end) {
  constexpr std::array codes{"", "\x1b[1m", "\x1b[2m", "\x1b[31m", "\x1b[32m", "\x1b[33m"};
  std::string shown = pd::printable(text);
  if (colours_ && stream.escapes && style != Style::plain) {
    shown = codes.at(static_cast<std::size_t>(style)) + shown + "\x1b[0m";
  }
  const std::scoped_lock lock(mutex_);
  clear_status();
  write_all(stream.descriptor, shown.append(end));
}

void Console::data(std::string_view bytes) {
  const std::scoped_lock lock(mutex_);
  clear_status();
  const int error =
      out_.terminal ? write_all(out_.descriptor, pd::printable(bytes)) : write_all(out_.descriptor, bytes);
  if (error != 0 && error != EPIPE) throw std::system_error(error, std::generic_category(), "cannot write the output");
}

void Console::clear_status() {
  if (std::exchange(status_shown_, false)) write_all(err_.descriptor, "\r\x1b[K");
}

void Console::status(std::string_view line) {
  // Where a pipe takes the output to the same terminal, there is no knowing when to clear the line.
  if (!err_.escapes || !said_.terminal) return;
  std::string shown = pd::printable(line);
  std::ranges::replace_if(shown, [](char c) { return c == '\n' || c == '\t'; }, ' ');
  const std::scoped_lock lock(mutex_);
  if (line.empty()) return clear_status();
  // With wrapping off, it takes one row however wide its characters are.
  write_all(err_.descriptor, "\r\x1b[K\x1b[?7l\x1b[2m" + shown + "\x1b[0m\x1b[?7h");
  status_shown_ = true;
}

pd::ProgressCallback Console::progress() {
  using Clock = std::chrono::steady_clock;
  return [this, since = std::optional<Clock::time_point>()](const pd::Progress& now) mutable {
    if (now.files == now.total_files && now.bytes == now.total_bytes) {
      if (std::exchange(since, {})) status({});
      return;
    }
    if (!since) since = Clock::now();
    if (Clock::now() - *since < std::chrono::milliseconds(100)) return;
    status(std::string(progress_verb(now.step)) + ": " + std::to_string(now.files) + " of " +
           counted(now.total_files, "file") + ", " + size_text(now.bytes) + " of " + size_text(now.total_bytes));
  };
}

std::optional<std::string> Console::ask(std::string_view question, const std::stop_token& stop) {
  constexpr int look_every_ms = 50;
  write(err_, question, Style::bold, " ");
  std::string answer;
  while (!stop.stop_requested()) {
    pollfd readable{STDIN_FILENO, POLLIN, 0};
    if (::poll(&readable, 1, look_every_ms) <= 0) continue;
    char typed = 0;
    if (::read(STDIN_FILENO, &typed, 1) != 1) break;
    if (typed == '\n') return answer;
    answer += typed;
  }
  note();
  return std::nullopt;
}

}  // namespace program

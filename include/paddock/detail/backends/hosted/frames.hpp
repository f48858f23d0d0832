#pragma once

#include <concepts>
#include <cstddef>
#include <optional>
#include <string>
#include <string_view>

#include <paddock/backends/hosted/error.hpp>
#include <paddock/core/text.hpp>
#include <paddock/detail/core/ascii.hpp>
#include <paddock/detail/io/crypto.hpp>
#include <paddock/detail/io/line_splitter.hpp>

// How providers, and paddock's own scripts, frame the output of a command.
namespace paddock::detail::hosted {

/// The envelopes of the Connect protocol: one byte of flags, four bytes of length, and the message.
class EnvelopeReader {
 public:
  static constexpr std::size_t header_bytes = 5;

  explicit EnvelopeReader(std::size_t max_message_bytes) : max_message_bytes_(max_message_bytes) {}

  static std::string header_for(std::string_view message) {
    std::string header(1, '\0');
    for (const unsigned shift : {24U, 16U, 8U, 0U}) header += static_cast<char>(message.size() >> shift);
    return header;
  }

  /// Throws HostedError at the header of a message that is too large, or compressed, which no request asks for.
  template <std::invocable<std::string_view> OnMessage>
  void feed(std::string_view bytes, const OnMessage& on_message) {
    unread_ += bytes;
    std::string_view rest = unread_;
    while (rest.size() >= header_bytes) {
      std::size_t size = 0;
      for (const char byte : rest.substr(1, header_bytes - 1)) size = size << 8U | static_cast<unsigned char>(byte);
      if ((rest.front() & 1) != 0) throw fault("compressed");
      if (size > max_message_bytes_) throw fault("too large");
      if (rest.size() < header_bytes + size) break;
      on_message(rest.substr(header_bytes, size));
      rest.remove_prefix(header_bytes + size);
    }
    unread_.erase(0, unread_.size() - rest.size());
  }

 private:
  static HostedError fault(std::string_view what) {
    return {HostedError::Kind::unknown_outcome, concat({"a message in a command's stream is ", what})};
  }

  std::size_t max_message_bytes_;
  std::string unread_;
};

/// Daytona's logs start each stream with three bytes of value 1 or 2, which a script's own output never contains.
inline std::string without_log_marks(std::string log) {
  std::erase_if(log, [](char c) { return c == '\1' || c == '\2'; });
  return log;
}

/// Decodes the output of the shell function `relay`.
class RelayReader {
 public:
  static constexpr std::size_t max_line_bytes = 4096;

  /// `on_frame` is told whether the bytes are of standard error. Any other line is the provider's or the shell's.
  template <std::invocable<bool, std::string_view> OnFrame, std::invocable<std::string_view> OnOther>
  void feed(std::string_view text, const OnFrame& on_frame, const OnOther& on_other) {
    lines_.feed(text, [&](std::string_view whole) {
      const std::string_view line = ascii::trim(whole);
      const bool is_frame = whole.size() <= max_line_bytes && (line.starts_with("@o") || line.starts_with("@e"));
      if (const auto bytes = is_frame ? from_base64(line.substr(2)) : std::nullopt) {
        on_frame(line[1] == 'e', *bytes);
      } else if (!line.empty()) {
        on_other(line);
      }
    });
  }

 private:
  LineSplitter lines_{max_line_bytes};
};

/// What `call_script` prints.
struct ScriptOutcome {
  std::string start{};    ///< The first part of the output.
  std::size_t parts = 0;  ///< How many files hold the rest.
  int status = 0;
  std::string errors{};  ///< The end of its standard error.

  /// Returns nothing if the script did not finish. Throws SandboxError if it had no room for the rest of its output.
  static std::optional<ScriptOutcome> parse(std::string_view text) {
    const auto take_line = [&] { return ascii::trim(ascii::take_until(text, "\n")); };
    for (std::string_view line; !text.empty() && line != "@begin";) line = take_line();
    if (ascii::contains(text, "@full")) throw SandboxError("the sandbox's disk has no room for a copy of what is read");

    ScriptOutcome outcome;
    std::string_view line = take_line();
    for (; !line.starts_with("@end "); line = take_line()) {
      const auto bytes = from_base64(line);
      if (!bytes || text.empty()) return std::nullopt;
      outcome.start += *bytes;
    }
    ascii::take_until(line, " ");
    const auto parts = ascii::number<std::size_t>(ascii::take_until(line, " "));
    const std::string ending = from_base64(line).value_or("");
    const auto space = ending.rfind(' ');
    const auto status = ascii::number<int>(ascii::trim(std::string_view(ending).substr(space + 1)));
    // The ending's own line feed shows that it was not cut in the middle of the status.
    if (!parts || !status || !ending.ends_with('\n')) return std::nullopt;
    outcome.parts = *parts;
    outcome.status = *status;
    outcome.errors = ascii::trim(std::string_view(ending).substr(0, space));
    return outcome;
  }
};

}  // namespace paddock::detail::hosted

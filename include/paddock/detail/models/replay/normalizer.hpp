#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <paddock/detail/core/ascii.hpp>
#include <paddock/detail/models/replay/cursor.hpp>
#include <paddock/detail/models/replay/noise.hpp>
#include <paddock/detail/models/replay/pattern.hpp>
#include <paddock/detail/models/replay/times.hpp>
#include <paddock/models/replay_options.hpp>

namespace paddock::detail::replay {

/// Where a text comes from. More of a program's output varies than of what a person wrote.
enum class TextSource : std::uint8_t { author, program, git };

/// Something that varies between runs, and to which a reply may refer.
struct Value {
  enum class Kind : std::uint8_t { session, folder, date, commit, id, port, pattern };

  Kind kind = Kind::id;
  std::string text{};
};

/// A text with a mark in place of each thing that varies.
struct NormalText {
  std::string text{};
  std::vector<Value> values{};
};

inline constexpr std::string_view folder_mark = "<folder>";

/// Takes the word "session", and what lies between it and a command's id, as in `"session_id": 1234`.
inline bool take_session_label(Cursor& c) {
  return c.attempt([&] {
    if (!c.take_one_of({"session", "Session"})) return false;
    c.take_one_of({" ID", " id", "_id"});
    c.take_run([](char letter) { return ascii::contains(" :=\"\\", {&letter, 1}); });
    Cursor id = c;
    return id.take_run(ascii::is_digit, 4, 5) && id.at_word_end();
  });
}

/// Takes a folder that the recording names, a home folder, or an entry of the temporary folder.
inline bool take_host_folder(Cursor& c) {
  const auto take_name = [&] {
    if (!c.take_run(is_name_char)) return false;
    if (c.before().ends_with('.')) --c.at;
    return true;
  };
  const auto take_temporary = [&] {
    constexpr std::size_t least_random_bytes = 12;
    constexpr std::size_t extension_bytes = 5;
    if (!c.take_one_of({"/tmp/", "/var/tmp/", "<paddock:tmp>/"})) return false;
    const std::size_t start = c.at;
    if (!take_name()) return false;
    // A short name with an extension, such as out.txt, was chosen by someone.
    const std::string_view name = c.since(start);
    return name.size() >= least_random_bytes || name.rfind('.') == std::string_view::npos ||
           name.size() - name.rfind('.') > extension_bytes;
  };
  if (!c.at_path_start() && c.peek() == '/') return false;
  return c.attempt(take_temporary) || c.attempt([&] { return c.take_one_of({"/home/", "/Users/"}) && take_name(); }) ||
         c.attempt([&] { return c.take_one_of({"/root", "/tmp"}) && c.at_name_end(); }) || c.attempt([&] {
           return c.take("<paddock:") &&
                  c.take_one_of({"cwd", "home", "tmp", "sandbox", "workspace", "host ", "folder "}) &&
                  c.take_run([](char letter) { return letter != '>'; }, 0) && c.take(">");
         });
}

/// The ids of runs, sandboxes and traces have 12, 24 and 32 digits.
inline bool take_id(Cursor& c, TextSource source) {
  constexpr std::size_t label_bytes = 24;
  const std::string_view label = c.before().substr(c.at - std::min(c.at, label_bytes));
  const auto is_labelled = [&](std::string_view word) { return ascii::contains(ascii::lower(label), word); };
  const auto take_random = [&] {
    const std::size_t start = c.at;
    // Two spaces follow a checksum.
    if (!c.take_run(is_hex, 12, 32) || !c.at_word_end() || c.rest().starts_with("  ")) return false;
    const std::string_view id = c.since(start);
    if (id.size() != 12) return id.size() == 24 || id.size() == 32;
    return !std::ranges::all_of(id, ascii::is_digit) || is_labelled("run") || is_labelled("rollout") ||
           is_labelled("sessions/") || is_labelled("memories/");
  };
  return c.attempt(take_random) || (source != TextSource::author && c.take("0x") && c.take_run(is_hex, 12, 16));
}

/// Replaces what varies between runs, so that two texts can be compared.
class Normalizer {
 public:
  explicit Normalizer(const ReplayOptions& options)
      : patterns_(options.ignore.begin(), options.ignore.end()),
        custom_(options.normalize),
        compare_dates_(options.compare_dates) {}

  [[nodiscard]] NormalText operator()(std::string_view text, TextSource source) const {
    Scan scan{.source = source};
    std::string plain = without_noise(text);
    if (custom_) plain = custom_(std::move(plain));
    std::string normal = rewrite(plain, [&](Cursor& cursor) { return take_variable(cursor, scan); });
    return {std::move(normal), std::move(scan.values)};
  }

 private:
  struct Scan {
    TextSource source;
    std::vector<Value> values{};
    bool lists_commits = false;    ///< Whether it is past the heading of the workspace's latest commits.
    bool in_changed_line = false;  ///< Whether it is in a line that a diff adds or removes.
  };

  Replacement take_variable(Cursor& c, Scan& scan) const {
    if (c.at_line_start()) scan.in_changed_line = c.peek() == '+' || c.peek() == '-';
    for (const Pattern& pattern : patterns_) {
      const auto values = pattern.take(c);
      for (const std::string_view value : values) scan.values.push_back({Value::Kind::pattern, std::string(value)});
      if (!values.empty()) return "<ignored>";
    }
    const std::size_t start = c.at;
    const auto found = [&](Value::Kind kind, std::string_view mark) {
      scan.values.push_back({kind, std::string(c.since(start))});
      return std::string(mark);
    };
    if (c.peek() == '/' || c.peek() == '<') {
      return take_host_folder(c) ? Replacement(found(Value::Kind::folder, folder_mark)) : std::nullopt;
    }
    if (scan.source != TextSource::author && take_measured_time(c)) {
      // Test runners leave out the time of a quick test.
      return c.text[start] == ' ' ? "" : "<duration>";
    }
    if (!is_alnum(c.peek())) return std::nullopt;
    if (take_session_label(c)) {
      const std::size_t id = c.at;
      c.take_run(ascii::is_digit);
      scan.values.push_back({Value::Kind::session, std::string(c.since(id))});
      return std::string(c.text.substr(start, id - start)) + "<session>";
    }
    if (take_date(c)) {
      const bool is_start_date = c.text.substr(0, start).ends_with("when the run began, on ");
      return compare_dates_ && !is_start_date ? std::string(c.since(start)) : found(Value::Kind::date, "<date>");
    }
    if (c.take_shape("ffffffff-ffff-ffff-ffff-ffffffffffff")) {
      return scan.source == TextSource::author ? std::string(c.since(start)) : found(Value::Kind::id, "<id>");
    }
    if (c.attempt([&] { return take_id(c, scan.source); })) return found(Value::Kind::id, "<id>");
    if (c.attempt([&] { return take_commit(c, scan); })) return found(Value::Kind::commit, "<commit>");
    if (c.attempt([&] { return take_local_port(c); })) return found(Value::Kind::port, "<local address>");
    if (c.rest().starts_with("Latest commits:")) scan.lists_commits = true;
    // paddock computes these from the lengths of texts that vary.
    if (c.take_one_of({"Original token count: ", "as terse notes. Use at most "}) && c.take_number()) return "<length>";
    return std::nullopt;
  }

  /// The hashes in a diff's `index` line follow from the files alone, and so does a checksum.
  static bool take_commit(Cursor& c, const Scan& scan) {
    const std::string_view before = c.before();
    const bool is_expected = before.ends_with("commit ") || (scan.lists_commits && before.ends_with("\n  "));
    if (!is_expected && (scan.source != TextSource::git || scan.in_changed_line || before.ends_with("index ")))
      return false;
    if (!c.take_run(is_hex, 7, 40) || !c.at_word_end() || c.rest().starts_with("  ")) return false;
    return !before.ends_with("..") || !c.rest().starts_with(" 100");
  }

  /// The system chooses the ports of five digits.
  static bool take_local_port(Cursor& c) {
    return c.take_one_of({"127.0.0.1:", "localhost:"}) && c.take_run(ascii::is_digit, 5, 5);
  }

  std::vector<Pattern> patterns_;
  std::function<std::string(std::string)> custom_;
  bool compare_dates_;
};

}  // namespace paddock::detail::replay

// Parsers of the frames that an engine, a provider or a sandbox's script sends. An input's first byte picks one.

#include <algorithm>
#include <array>
#include <cstdint>

#include <paddock/detail/backends/docker/frames.hpp>
#include <paddock/detail/backends/docker/status.hpp>
#include <paddock/detail/backends/hosted/frames.hpp>
#include <paddock/detail/backends/hosted/status.hpp>
#include <paddock/detail/backends/remote/script_text.hpp>
#include <paddock/detail/durable/restate/protocol.hpp>
#include <paddock/detail/io/protobuf.hpp>

#include "fuzz/targets.hpp"

namespace fuzz {
namespace frames {

namespace pd = paddock;
namespace docker = pd::detail::docker;
namespace hosted = pd::detail::hosted;
using namespace std::string_literals;
using pd::detail::concat;
using pd::detail::to_base64;

/// What a parser made of a stream.
using Seen = std::vector<std::string>;
using Feed = std::function<void(std::string_view)>;
/// Gives the whole input to a parser, cut in some way.
using Pour = std::function<void(const Feed&)>;

Seen however_cut(std::string_view bytes, const std::function<Seen(const Pour&)>& read) {
  Seen whole = read([&](const Feed& feed) { feed(bytes); });
  const Seen pieces = read([&](const Feed& feed) { in_pieces(bytes, feed); });
  const Seen singly = read([&](const Feed& feed) {
    for (const char& byte : bytes) feed({&byte, 1});
  });
  promise(whole == pieces && whole == singly, "the result does not depend on how the bytes are cut");
  return whole;
}

/// Adds to the last entry, if that is of the same kind.
void add_to_run(Seen& seen, char kind, std::string_view bytes) {
  if (bytes.empty()) return;
  if (seen.empty() || seen.back().front() != kind) seen.emplace_back(1, kind);
  seen.back() += bytes;
}

bool check_docker_stream(std::string_view bytes) {
  const auto read = [](bool terminal) {
    return [terminal](const Pour& pour) {
      Seen seen;
      docker::FrameReader reader(terminal);
      pour([&](std::string_view piece) {
        while (const auto taken = reader.take(piece)) add_to_run(seen, taken->is_error ? 'e' : 'o', taken->bytes);
        promise(piece.empty(), "all bytes are taken");
      });
      return seen;
    };
  };
  Seen expected;
  add_to_run(expected, 'o', bytes);
  promise(however_cut(bytes, read(true)) == expected, "a terminal's bytes pass as they are");

  expected.clear();
  for (std::string_view rest = bytes; rest.size() >= 8;) {
    std::size_t size = 0;
    for (const char byte : rest.substr(4, 4)) size = size * 256 + static_cast<unsigned char>(byte);
    add_to_run(expected, rest.front() == 0 || rest.front() == 1 ? 'o' : 'e', rest.substr(8, size));
    rest.remove_prefix(std::min(8 + size, rest.size()));
  }
  promise(however_cut(bytes, read(false)) == expected, "each frame goes to its stream");
  return !expected.empty();
}

bool check_notes(std::string_view bytes) {
  using pd::detail::remote::NoteScanner;
  const Seen seen = however_cut(bytes, [&](const Pour& pour) {
    Seen found;
    std::string again;
    NoteScanner scanner("ab");
    pour([&](std::string_view piece) {
      scanner.feed(piece);
      while (const auto segment = scanner.next()) {
        add_to_run(found, 'b', segment->bytes);
        again += segment->bytes;
        if (!segment->note) continue;
        found.push_back(concat({"n", *segment->note}));
        again += concat({"\036ab", *segment->note, ";"});
      }
      promise(scanner.held().size() < NoteScanner::max_note_bytes, "less than a note is held back");
    });
    promise(again.append(scanner.held()) == bytes, "no byte is lost or made up");
    return found;
  });
  return std::ranges::any_of(seen, [](const std::string& entry) { return entry.front() == 'n'; });
}

bool check_lines(std::string_view bytes) {
  constexpr std::size_t max_bytes = 16;
  const Seen lines = however_cut(bytes, [](const Pour& pour) {
    Seen seen;
    pd::detail::LineSplitter splitter(max_bytes);
    pour(
        [&](std::string_view piece) { splitter.feed(piece, [&](std::string_view line) { seen.emplace_back(line); }); });
    return seen;
  });
  Seen expected;
  for (const std::string_view line : split(bytes, "\n")) expected.emplace_back(line.substr(0, max_bytes + 1));
  if (expected.back().size() <= max_bytes) expected.pop_back();
  promise(lines == expected, "each line is given once, and cut just past the limit");
  return !lines.empty();
}

bool check_relay(std::string_view bytes) {
  const Seen seen = however_cut(bytes, [](const Pour& pour) {
    Seen found;
    const auto add = [&](std::string_view kind, std::string_view text) {
      promise(text.size() <= hosted::RelayReader::max_line_bytes + 1, "a line is bounded");
      found.push_back(concat({kind, text}));
    };
    const auto on_frame = [&](bool is_error, std::string_view text) { add(is_error ? "e" : "o", text); };
    hosted::RelayReader reader;
    pour([&](std::string_view piece) { reader.feed(piece, on_frame, [&](std::string_view line) { add("?", line); }); });
    return found;
  });
  return std::ranges::any_of(seen, [](const std::string& entry) { return entry.front() != '?'; });
}

bool check_envelopes(std::string_view bytes) {
  using hosted::EnvelopeReader;
  constexpr std::size_t max_bytes = 64;
  bool refused = false;
  const Seen messages = however_cut(bytes, [&](const Pour& pour) {
    Seen seen;
    std::string_view rest = bytes;
    const auto take = [&](std::string_view message) {
      const std::string envelope = EnvelopeReader::header_for(message).append(message);
      promise(message.size() <= max_bytes && rest.substr(1).starts_with(envelope.substr(1)), "a message is as sent");
      rest.remove_prefix(envelope.size());
      seen.emplace_back(message);
    };
    try {
      EnvelopeReader reader(max_bytes);
      pour([&](std::string_view piece) { reader.feed(piece, take); });
      promise(rest.size() < EnvelopeReader::header_bytes + max_bytes, "less than an envelope is held back");
    } catch (const pd::HostedError& error) {
      refused = true;
      seen.emplace_back(error.what());
    }
    return seen;
  });
  return !refused && !messages.empty();
}

bool check_log_marks(std::string_view bytes) {
  const Seen log = however_cut(bytes, [](const Pour& pour) {
    Seen seen;
    pour([&](std::string_view piece) { add_to_run(seen, 'o', hosted::without_log_marks(std::string(piece))); });
    return seen;
  });
  const auto marks = static_cast<std::size_t>(std::ranges::count(bytes, '\1') + std::ranges::count(bytes, '\2'));
  promise(log.empty() || log.front().find_first_of("\1\2") == std::string::npos, "no mark is left");
  promise((log.empty() ? 0 : log.front().size() - 1) == bytes.size() - marks, "nothing but marks is removed");
  return !log.empty();
}

bool check_script_outcome(std::string_view bytes) try {
  const auto outcome = hosted::ScriptOutcome::parse(bytes);
  if (!outcome) return false;
  promise(outcome->start.size() + outcome->errors.size() < bytes.size(), "an outcome is smaller than its text");
  const std::string head =
      concat({"@begin\n", to_base64(outcome->start), "\n@end ", std::to_string(outcome->parts), " "});
  const std::string text = head + to_base64(concat({outcome->errors, " ", std::to_string(outcome->status), "\n"}));
  const auto again = hosted::ScriptOutcome::parse(text);
  promise(again && again->start == outcome->start && again->parts == outcome->parts &&
              again->status == outcome->status && again->errors == outcome->errors,
          "an outcome that is printed reads the same");
  promise(!hosted::ScriptOutcome::parse(head) && !hosted::ScriptOutcome::parse(text.substr(0, text.size() - 4)),
          "one that is cut short is not taken");
  return true;
} catch (const pd::SandboxError&) {
  return false;
}

bool check_hosted_listing(std::string_view bytes) {
  bool refused = false;
  const Seen entries = however_cut(bytes, [&](const Pour& pour) {
    Seen seen;
    const auto visit = [&](const hosted::Status& entry) {
      promise(entry.mode <= 07777 && (entry.path + entry.target).find('\0') == std::string::npos,
              "an entry has only permission bits, and no NUL");
      seen.insert(seen.end(), {entry.path, entry.target, std::to_string(entry.size), std::to_string(entry.mtime_ns)});
    };
    try {
      hosted::StatusReader reader;
      pour([&](std::string_view piece) { reader.feed(piece, visit); });
      reader.finish();
      promise(seen.size() / 4 * 3 == static_cast<std::size_t>(std::ranges::count(bytes, '\0')), "no record is lost");
    } catch (const pd::SandboxError& error) {
      refused = true;
      seen.emplace_back(error.what());
    }
    return seen;
  });
  return !refused && !entries.empty();
}

/// The entries, then the byte 1 and the links.
bool check_docker_listing(std::string_view bytes) {
  const auto parts = split(bytes, "\1");
  const auto entries = docker::parse_entries(parts.front(), parts.back());
  for (const docker::Status& entry : entries) {
    promise(!entry.path.empty() && entry.path != "." && entry.path != ".." &&
                entry.path.find_first_of("/\0"s) == std::string::npos,
            "an entry lies in the folder");
    promise(entry.mode <= 07777, "a mode has only permission bits");
    promise(entry.target.empty() == (entry.kind != pd::FileKind::symlink), "links alone have targets");
  }
  return !entries.empty();
}

bool check_protobuf(std::string_view bytes) try {
  using namespace pd::detail::protobuf;
  const Reader message(bytes);
  bool found = false;
  for (std::uint32_t field = 1; field <= 4; ++field) {
    const std::uint64_t number = message.number(field);
    const std::string_view content = message.bytes(field);
    promise(message.has(field) || (number == 0 && content.empty()), "an absent field is empty");
    promise(bytes.find(content) != std::string_view::npos, "a field lies in its message");
    const std::string written = Writer().varint(1, number).bytes(2, content).str();
    promise(Reader(written).number(1) == number && Reader(written).bytes(2) == content, "a field is written as read");
    found |= message.has(field);
  }
  for (const Reader& inner : message.messages(3)) found |= inner.has(1);
  return found;
} catch (const pd::Error&) {
  return false;
}

namespace restate = pd::detail::restate;

template <class Message>
void check_message(std::string_view bytes) {
  using namespace pd::detail::proto;
  const std::string written = encode(decode<Message>(bytes));
  promise(encode(decode<Message>(written)) == written, "a message that is written reads the same");
}

bool check_restate(std::string_view bytes) try {
  if (bytes.empty()) return false;
  while (!bytes.empty()) {
    const std::string_view before = bytes;
    const auto frame = restate::Frame::take(bytes);
    promise(before.substr(restate::Frame::header_bytes) == concat({frame.body, bytes}), "frames cover the request");
    if (frame.type == restate::Start::type) check_message<restate::Start>(frame.body);
    if (frame.type == restate::InputCommand::type) check_message<restate::InputCommand>(frame.body);
    if (frame.type == restate::CallCommand::type) check_message<restate::CallCommand>(frame.body);
    if (frame.type >= restate::first_notification_type) check_message<restate::Notification>(frame.body);
  }
  return true;
} catch (const pd::Error&) {
  return false;
}

struct Parser {
  bool (*check)(std::string_view);
  std::vector<std::string> seeds;
};

const std::vector<Parser>& parsers() {
  static const std::vector<Parser> all{
      {check_docker_stream, {"\1\0\0\0\0\0\0\3out\2\0\0\0\0\0\0\0\2\0\0\0\0\0\0\3err\0\0\0\0\0\0\0\2in"s}},
      {check_notes, {"\036abstarted;text\036a\036\036ab0;\036", "\036ab" + std::string(125, 'x') + ";\036abx;"}},
      {check_lines, {"12\n\n0123456789abcdef\n0123456789abcdefgh\r\nrest"}},
      {check_relay, {"$ exec sh\r\n@oaGk=\r\n\n@eZXJy\n@o!\n", "@o" + std::string(4096, 'A') + "\n@oaGk=\n"}},
      {check_envelopes, {"\0\0\0\0\14{\"event\":{}}\0\0\0\0\0\2\0\0\0\2{}"s}},
      {check_log_marks, {"\1\1\1@oaGk=\n\2\2\2sh: killed\n"}},
      {check_script_outcome,
       {"motd\n@begin\naGVs\nbG8=\n@end 2 " + to_base64("tar: full\n 137\n") + "\n", "@begin\r\n@end 0 IDAK\r\n"}},
      {check_hosted_listing,
       {"rx d 755 4096 2 64 7 1700000000.5000000000 -2.0000000010\0./a b\0\0r- l 777 1 1 64 8 1.0 1.0\0./l\0a b\0"s}},
      {check_docker_listing,
       {"81a4 5 1 64 7 0 0 1 1970-01-01 00:00:01.500000000 +0000 1 1970-01-01 00:00:01.000000000 +0000 ./a\nb/\n"
        "a1ff 1 1 64 8 0 0 1 1970-01-01 00:00:01.0 +0000 1 1970-01-01 00:00:01.0 +0000 ./l/\n\1./l/../t\0"s}},
      {check_protobuf, {"\010\226\001\022\002hi\032\002\010\001\041abcdefgh\055abcd"}},
      {check_restate,
       {restate::Frame::of(restate::Start{2, "key"}) + restate::Frame::of(restate::InputCommand{{"input"}}) +
        restate::Frame::of(restate::CallCommand{.service = "s", .id = 1}) +
        "\200\021\0\0\0\0\0\010\010\001\052\004\012\002ok"s}},
  };
  return all;
}

bool check(std::string_view bytes) {
  return !bytes.empty() &&
         parsers()[static_cast<unsigned char>(bytes.front()) % parsers().size()].check(bytes.substr(1));
}

std::vector<std::string> seeds() {
  std::vector<std::string> all;
  for (std::size_t index = 0; index < parsers().size(); ++index) {
    for (const std::string& seed : parsers()[index].seeds) all.push_back(static_cast<char>(index) + seed);
  }
  return all;
}

}  // namespace frames

Targets frame_targets() { return {{"stream-frames", {frames::check, frames::seeds}}}; }

}  // namespace fuzz

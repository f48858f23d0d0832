#include <paddock/detail/io/http/sse.hpp>

#include <array>
#include <random>
#include <vector>

#include "support/support.hpp"

namespace {

using SseEvents = std::vector<std::string>;

SseEvents parse_pieces(const std::vector<std::string_view>& pieces, std::size_t limit = 1000) {
  pd::detail::SseParser parser(limit);
  SseEvents events;
  for (const std::string_view piece : pieces) {
    parser.feed(piece, [&](const pd::detail::SseEvent& event) {
      events.push_back(parser.last_event_id() + "|" + std::string(event.name) + "|" + std::string(event.data));
    });
  }
  return events;
}

}  // namespace

TEST_CASE("events are read by the standard's rules") {
  CHECK(parse_pieces({"event: a\ndata: 1\ndata:2\ndata:  3\n\n"}) == SseEvents{"|a|1\n2\n 3"});
  CHECK(parse_pieces({"\xEF\xBB\xBF"
                      "data: x\r\n\r\ndata: y\r\r"}) == SseEvents{"|message|x", "|message|y"});
  CHECK(parse_pieces({": ping\n\nevent: lost\n\nodd: field\ndata\n\n"}) == SseEvents{"|message|"});
  CHECK(parse_pieces({"id: 7\ndata: a:b\n\ndata: c\n\ndata: unfinished\n"}) ==
        SseEvents{"7|message|a:b", "7|message|c"});
  CHECK(parse_pieces({"id: 7\ndata: caf\xE9\n\nid:\ndata: x\n\n"}) == SseEvents{"7|message|caf\uFFFD", "|message|x"});

  pd::detail::SseParser parser;
  parser.feed("retry: 250\nretry: soon\nretry: 4294967296\nid: 1\n\nid: 2\n",
              [](const auto&) { FAIL("an event without data"); });
  CHECK(parser.retry() == pd::Duration(250));
  CHECK(parser.last_event_id() == "1");
  parser.feed("retry: 4294967295\n", [](const auto&) { FAIL("an event without data"); });
  CHECK(parser.retry() == pd::Duration(4294967295));
}

TEST_CASE("events are the same however the bytes are split") {
  std::mt19937 random(1);
  const std::array<std::string, 3> line_ends{"\n", "\r\n", "\r"};
  const std::array<std::string, 6> texts{"", "é€😀", " x", "a: b", "{\"n\":1}", "data"};
  for (int round = 0; round < 12; ++round) {
    std::string stream = round % 3 == 0 ? "\xEF\xBB\xBF" : "";
    SseEvents expected;
    for (int id = 0; id < 3; ++id) {
      const std::string& end = line_ends.at(random() % line_ends.size());
      const auto add_line = [&](const std::string& line) { stream.append(line).append(end); };
      std::string data = texts.at(random() % texts.size());
      add_line("data: " + data);
      if (random() % 2 == 0) add_line(": comment");
      if (random() % 2 == 0) add_line("data: more"), data += "\nmore";
      add_line("event:e");
      add_line("id: " + std::to_string(id));
      add_line("");
      expected.push_back(std::to_string(id) + "|e|" + data);
    }
    const std::string_view all = stream;
    std::vector<std::string_view> bytes;
    for (std::size_t i = 0; i <= all.size(); ++i) {
      bytes.push_back(all.substr(i, 1));
      for (std::size_t j = i; j <= all.size(); ++j) {
        if (parse_pieces({all.substr(0, i), all.substr(i, j - i), all.substr(j)}) != expected) {
          FAIL("split at " << i << " and " << j << " of " << stream);
        }
      }
    }
    CHECK(parse_pieces(bytes) == expected);
  }
}

TEST_CASE("an event past the limit is refused, in one line or many") {
  CHECK(parse_pieces({"data:12345\n\n", "data:12345\n\n"}, 10).size() == 2);
  CHECK_ERROR(parse_pieces({"data:123", "456"}, 10), pd::HttpError, "limit of 10 bytes");
  CHECK_ERROR(parse_pieces({"data:123\ndata:123\n"}, 10), pd::HttpError, "limit of 10 bytes");
  const std::string line(pd::limits::sse_event_bytes + 1, 'x');
  CHECK_THROWS_AS(pd::detail::SseParser().feed(line, {}), pd::HttpError);
}

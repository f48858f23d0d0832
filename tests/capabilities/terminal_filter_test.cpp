#include <random>

#include <catch2/generators/catch_generators.hpp>

#include <paddock/detail/capabilities/terminal_filter.hpp>

#include "support/support.hpp"

namespace terminal_filter_test {

using pd::detail::TerminalFilter;

std::string plain(std::string_view output, std::size_t piece_bytes) {
  TerminalFilter filter(pd::limits::redrawn_lines);
  std::string text;
  for (std::size_t at = 0; at < output.size(); at += piece_bytes) text += filter.add(output.substr(at, piece_bytes));
  return text + filter.flush();
}

TEST_CASE("escape codes go, and an overwritten line stays once") {
  const auto [output, text] = GENERATE(table<std::string, std::string>({
      {"\033[1;31mFAILED\033[0m a\tb\r\n", "FAILED a\tb\n"},
      {"Fetching 10%\rFetching 90%\rDone\r\r\n", "Done\n"},
      {"50%\r", "50%"},
      {"50%\r\033[Kok\n1%\033[2K\033[1G", "ok\n"},
      {"wait |\b/\b-\bok 抹\b茶", "wait ok 茶"},
      {"top\na 1\nb 1\n\033[2A\033[2Ka 2\n\033[2Kb 2\nend\n", "top\na 2\nb 2\nend\n"},
      {"a 1\nb 1\n\033[2A\033[2K\ra 2\r\033[2Bend", "a 2\nb 1\nend"},
      {"a\nb\nc\033[1F\033[Jd\n", "a\nd\n"},
      {">>> x\r\033[4Cy\033[D\033[9Cz", ">>> y z"},
      {"\033]8;;file:///a\033\\link\033]8;;\a\033]0;title\a\033(B\033=\033[?25l\a", "link"},
      {"kept\033[2J\033[Hone\033[2;1Htwo", "kept\none\ntwo"},
      {"\033]never ended\nnext \033[1é \033", "\nnext é "},
  }));
  CHECK(plain(output, output.size()) == text);
  CHECK(plain(output, 1) == text);
}

TEST_CASE("a line is given out when it ends, unless the command redraws several") {
  TerminalFilter filter(0);
  CHECK(filter.add("a 1\nb") == "a 1\n");
  CHECK(filter.add(" 1\n") == "b 1\n");
  for (int i = 0; i < 3; ++i) CHECK(filter.add("\033[2Aa 2\nb 2\n").empty());
  CHECK(filter.flush() == "a 2\nb 2\n");
}

TEST_CASE("a line that was given out unfinished is continued, or drawn again on a new line") {
  TerminalFilter filter(0);
  const auto call = [&](std::string_view output) {
    const std::string text = filter.add(output);
    return text + filter.flush();
  };
  CHECK(call("1\033[") == "1");
  CHECK(call("0m0%") == "0%");
  CHECK(call("\r20%\r") == "\n20%");
  CHECK(call("30%") == "\n30%");
  CHECK(call("\r\n") == "\n");
}

TEST_CASE("little is held back, however long a line or a sequence is") {
  TerminalFilter filter(pd::limits::redrawn_lines);
  const std::string many(8 * pd::limits::redrawn_bytes, '1');
  CHECK(filter.add(many).size() == many.size() - pd::limits::redrawn_bytes);
  CHECK(filter.add("\033[" + many + "m\033]" + many + "\a").empty());
  CHECK(filter.flush().size() == pd::limits::redrawn_bytes);
}

TEST_CASE("any output gives the same text in any pieces, and it is valid and has no control codes") {
  const std::vector<std::string> parts{"ab",     "é",      "🍵",     "\n",      "\r",     "\b",     "\033",
                                       "\033[",  "\033]",  "\a",     "2",       "\033[A", "\033[B", "\033[2C",
                                       "\033[D", "\033[K", "\033[J", "\033[3G", "\033[H", "\033[2K"};
  std::mt19937 random(5);
  for (int round = 0; round < 2000; ++round) {
    std::string output;
    for (auto n = random() % 30; n > 0; --n) output += parts[random() % parts.size()];
    const std::string text = plain(output, output.size());
    CAPTURE(pd::printable(output));
    REQUIRE(plain(output, 1 + random() % 4) == text);
    REQUIRE(pd::printable(text) == text);
  }
}

}  // namespace terminal_filter_test

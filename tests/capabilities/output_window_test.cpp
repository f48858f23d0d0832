#include <random>

#include <paddock/detail/capabilities/output_window.hpp>

#include "support/support.hpp"

namespace output_window_test {

TEST_CASE("long output keeps its head and tail, and says how much is missing") {
  pd::detail::OutputWindow window(20);
  for (int i = 0; i < 1000; ++i) window.append(std::to_string(1000 + i) + "\n");
  const auto cut = window.text();
  CHECK(cut.text == "Total output lines: 1000\n\n1000\n1001\n100…1244 tokens truncated…997\n1998\n1999\n");
  CHECK(cut.original_tokens == 1250);
}

TEST_CASE("output that was lost is counted, even if what is left would fit") {
  pd::detail::OutputWindow window(20);
  window.append("first\n");
  window.skip(400, 7);
  window.append("last\n");
  CHECK(window.text().text == "Total output lines: 9\n\nfirst\n…100 tokens truncated…last\n");
}

TEST_CASE("output in any pieces is whole if it fits, and valid text within the budget if not") {
  const std::vector<std::string> characters{"a", "\n", "é", "抹", "🍵", "\xFF"};
  std::mt19937 random(4);
  for (int round = 0; round < 1000; ++round) {
    std::string all;
    const std::size_t kinds = characters.size() - random() % 2;
    for (auto n = random() % 150; n > 0; --n) all += characters[random() % kinds];
    const std::size_t tokens = 1 + random() % 50;
    pd::detail::OutputWindow window(tokens);
    for (std::size_t at = 0; at < all.size();) {
      const std::string piece = all.substr(at, 1 + random() % (round % 2 == 0 ? 3 : 300));
      at += piece.size();
      window.append(piece);
    }
    const std::string joined = pd::detail::to_utf8(all);
    const auto taken = window.text();
    REQUIRE(taken.text.size() <= tokens * 4);
    REQUIRE(taken.text == pd::detail::to_utf8(taken.text));
    REQUIRE(taken.original_tokens.has_value() == (joined.size() > tokens * 4));
    if (!taken.original_tokens) REQUIRE(taken.text == joined);
    if (const auto marker = taken.text.find("truncated…"); marker != std::string::npos) {
      REQUIRE(joined.ends_with(taken.text.substr(marker + std::string_view("truncated…").size())));
    }
  }
}

}  // namespace output_window_test

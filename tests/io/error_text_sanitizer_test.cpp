#include <paddock/detail/io/error_text_sanitizer.hpp>

#include "support/support.hpp"

TEST_CASE("a server's words lose each credential that it was sent, and nothing else") {
  const pd::detail::ErrorTextSanitizer quote(pd::detail::Url::parse("http://me:hunter2@a.example/?v=2024&sig=signed"),
                                             {{"Authorization", "Bearer token-1"},
                                              {"Cookie", "a=first; b=second"},
                                              {"X-Api-Key", "token-1-longer"},
                                              {"X-Key", "abc"},
                                              {"Accept", "text/plain"}});
  CHECK(quote("Bearer token-1, token-1-longer") == "Bearer [redacted], [redacted]");
  CHECK(quote("a=first b=second signed hunter2 bWU6aHVudGVyMg==") ==
        "[redacted] [redacted] [redacted] [redacted] [redacted]");
  CHECK(quote("me 2024 abc text/plain\x1b") == "me 2024 abc text/plain\\x1b");

  const std::string longest(pd::limits::quoted_error_bytes, 'x');
  CHECK(quote(longest) == longest);
  CHECK_THAT(quote(longest + "x"), support::contains("bytes left out"));
}

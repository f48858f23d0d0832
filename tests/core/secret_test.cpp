#include <paddock/core/secret.hpp>
#include <paddock/detail/sandbox/maskers.hpp>

#include "support/support.hpp"

TEST_CASE("a key is masked whole, even if it begins with another, and a placeholder is left") {
  const pd::Secret shortest = std::string(pd::limits::min_masked_key_bytes, 'k');
  const pd::Secret longer = shortest.reveal() + "-and-more";
  const pd::Secret placeholder = std::string(pd::limits::min_masked_key_bytes - 1, 'p');
  CHECK(pd::detail::redact_secrets(longer.reveal() + " " + shortest.reveal()) == "[redacted] [redacted]");
  CHECK(pd::detail::redact_secrets(placeholder.reveal()) == placeholder.reveal());
}

TEST_CASE("what one manifest masks is not masked in other runs") {
  const std::string address = "https://mirror.example/simple";
  pd::ManifestSpec manifest;
  manifest.environment["INDEX"] = address;
  const pd::detail::Masker redact = pd::detail::strict_masker(manifest);
  CHECK(redact(address) == "[redacted]");
  CHECK(pd::detail::redact_secrets(address) == address);
}

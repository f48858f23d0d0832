#include <paddock/detail/core/masker.hpp>

#include <random>

#include <paddock/core/text.hpp>

#include "support/support.hpp"

namespace {

using pd::detail::MaskedStream;
using pd::detail::Masker;

std::shared_ptr<Masker> masker_of_variable(std::string_view name, std::string_view value) {
  auto masker = std::make_shared<Masker>();
  masker->hide_variable(name, value);
  return masker;
}

}  // namespace

TEST_CASE("names of credentials are told from names that only resemble them") {
  for (const char* name : {"FORGE_TOKEN", "PGPASSWORD", "AWS_SECRET_ACCESS_KEY", "x-api-key", "npm_config__authToken",
                           "MYSQL_PWD", "SECRET_KEY_BASE", "GITHUB_PAT", "API_KEY_2", "SLACK_WEBHOOK_URL"}) {
    CAPTURE(name);
    CHECK(pd::detail::names_credential(name));
  }
  for (const char* name : {"PATH", "PWD", "OLDPWD", "SSH_AUTH_SOCK", "GIT_AUTHOR_NAME", "TOKENIZERS_PARALLELISM",
                           "MAX_TOKENS", "TOKEN_URL", "KEYBOARD", "GIT_CONFIG_KEY_0", "PUBLIC_KEY", "NODE_ENV", ""}) {
    CAPTURE(name);
    CHECK_FALSE(pd::detail::names_credential(name));
  }
}

TEST_CASE("a short value is hidden only beside its name") {
  const Masker mask = *masker_of_variable("DB_PASSWORD", "postgres");
  CHECK(mask("postgres is up; DB_PASSWORD=postgres\n") == "postgres is up; DB_PASSWORD=[redacted]\n");
  CHECK(mask("DB_PASSWORD=postgres") == "DB_PASSWORD=[redacted]");
  CHECK(mask("declare -x DB_PASSWORD=\"postgres\"") == "declare -x DB_PASSWORD=\"[redacted]\"");
  CHECK(mask("{'DB_PASSWORD': 'postgres'}") == "{'DB_PASSWORD': '[redacted]'}");
  CHECK(mask(R"({"DB_PASSWORD":"postgres"})") == R"({"DB_PASSWORD":"[redacted]"})");
  CHECK(mask("DB_PASSWORD=postgresql") == "DB_PASSWORD=postgresql");
  CHECK(masker_of_variable("DB_PASSWORD", "")->empty());
}

TEST_CASE("of a URL or a connection string, only the credentials are hidden") {
  const auto masked = [](const std::string& value) { return (*masker_of_variable("PLACE", value))(value); };
  CHECK(masked("postgres://app:app@db/app") == "postgres://app:[redacted]@db/app");
  CHECK(masked("redis://:pw@db:6379") == "redis://:[redacted]@db:6379");
  CHECK(masked("amqp://u:a/b@c@db/x") == "amqp://u:[redacted]@db/x");
  CHECK(masked("https://u:pw@db/@scope/x") == "https://u:[redacted]@db/@scope/x");
  CHECK(masked("https://0123456789abcdef01234@db/x") == "https://[redacted]@db/x");
  CHECK(masked("https://db/x?page=2&token=abc&q=1") == "https://db/x?page=2&token=[redacted]&q=1");
  CHECK(masked("Server=db;Password=pw;Port=1") == "Server=db;Password=[redacted];Port=1");
  for (const char* plain : {"https://db:8080/@scope/x", "https://db/@scope", "ssh://git@db/x", "file:///a/@b", "a=b"}) {
    CHECK(masker_of_variable("PLACE", plain)->empty());
  }
  CHECK((*masker_of_variable("PLACE", "pg://app:p%40ssw0rd-x@db"))("it is p@ssw0rd-x") == "it is [redacted]");
  CHECK(masker_of_variable("SIGNING_KEY", "/etc/keys/signing")->empty());
  CHECK_FALSE(masker_of_variable("SIGNING_KEY", "/k9Xw2bQ/7fLm0aZ")->empty());
}

TEST_CASE("a value is hidden in its escaped and encoded forms") {
  const std::string value = "to/ken+\"9f3a\"=7c1d";
  const Masker mask = *masker_of_variable("FORGE_TOKEN", value + "\r\n");
  CHECK(mask(value) == "[redacted]");
  CHECK(mask(R"(to/ken+\"9f3a\"=7c1d)") == "[redacted]");
  CHECK(mask("to%2Fken%2B%229f3a%22%3D7c1d") == "[redacted]");
  CHECK(mask(pd::detail::to_base64(value)) == "[redacted]");
  for (const char* before : {"", "a", "ab", "user:"}) {
    const std::string encoded = pd::detail::to_base64(before + value + "\n");
    CHECK(mask(encoded).size() <= encoded.size() - 23 + pd::detail::mask_mark.size());
  }
  CHECK(mask.found_in("x " + value) == std::vector<std::string>{"FORGE_TOKEN"});
  CHECK(mask.found_in("to/ken").empty());

  const Masker signs = *masker_of_variable("DB_PASSWORD", "9f&<'3a+\"7c1d=");
  for (const char* form : {R"(9f\u0026\u003c'3a+\"7c1d=)", R"(9f\u0026\u003c\u00273a+\"7c1d\u003d)",
                           R"(9f\u0026\u003C\u00273a\u002B\u00227c1d=)", "9f&amp;&lt;&#x27;3a+&quot;7c1d=",
                           "9f&amp;&lt;&#39;3a+&quot;7c1d=", "9f&amp;&lt;&#39;3a+&#34;7c1d="}) {
    CHECK(signs(form) == "[redacted]");
  }
}

TEST_CASE("values that overlap leave nothing of each other") {
  Masker mask;
  mask.hide("abcdef");
  mask.hide("defghi");
  mask.hide("cd");
  CHECK(mask("-abcdefghi-cdcd") == "-[redacted]-[redacted][redacted]");
}

TEST_CASE("a masked stream gives the same text wherever it is split") {
  std::mt19937 random(16);
  const auto text_of = [&](std::size_t size) {
    std::string text(size, ' ');
    for (char& c : text) c = "aabK= "[random() % 6];
    return text;
  };
  int changed = 0;
  for (int round = 0; round < 2000; ++round) {
    const auto masker = std::make_shared<Masker>();
    masker->hide(text_of(2 + random() % 4));
    masker->hide(text_of(2 + random() % 4));
    masker->hide_named("K", text_of(1 + random() % 2));
    const std::string text = text_of(60);
    MaskedStream words(masker);
    MaskedStream stars(masker, MaskedStream::Mark::same_size);
    std::string masked;
    std::string starred;
    for (std::size_t at = 0, size = 0; at < text.size(); at += size) {
      size = random() % 8;
      masked += words.add(text.substr(at, size));
      starred += stars.add(text.substr(at, size));
    }
    masked += words.finish();
    starred += stars.finish();
    CAPTURE(round, text);
    REQUIRE(masked == (*masker)(text));
    REQUIRE(starred.size() == text.size());
    REQUIRE((starred == text) == (masked == text));
    changed += masked != text ? 1 : 0;
  }
  CHECK(changed > 1000);
}

TEST_CASE("a masked stream holds back only what may begin a value") {
  MaskedStream stream(masker_of_variable("FORGE_TOKEN", "forge-9f3a7c1d5e"));
  CHECK(stream.add("data: 1\n\n") == "data: 1\n\n");
  CHECK(stream.add("waiting for") == "waiting ");
  CHECK(stream.pause() == "for");
  CHECK(stream.add("ge-9f").empty());
  CHECK(stream.pause().empty());
  CHECK(stream.add("3a7c1d5e.") == "[redacted].");

  CHECK(stream.add(" forge-9f3") == " ");
  CHECK(stream.cut() == "[redacted]");
  CHECK(stream.add("7c1d5e, forge-") == "[redacted], ");
  CHECK(stream.finish() == "forge-");
}

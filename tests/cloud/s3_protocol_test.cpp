#include <atomic>
#include <random>

#include <catch2/generators/catch_generators.hpp>

#include <paddock/detail/stores/s3/pack_cache.hpp>
#include <paddock/detail/stores/s3/s3_client.hpp>
#include <paddock/detail/stores/s3/s3_reply.hpp>
#include <paddock/detail/stores/s3/s3_signature.hpp>
#include <paddock/stores/limits.hpp>
#include <paddock/stores/s3_store.hpp>

#include "cloud/relay.hpp"

namespace {

using cloud_test::s3_error;
using Kind = pd::BucketError::Kind;
using pd::detail::checked_bucket;
using support::contains;

/// A server that answers as the test says, for what a real one cannot be made to say.
struct ScriptedS3 {
  using Script = std::function<void(const support::ReceivedRequest&, support::Peer&)>;

  explicit ScriptedS3(const Script& script)
      : server([this, script](support::Peer& peer) {
          while (const auto request = peer.read_request()) {
            ++requests;
            script(*request, peer);
          }
        }) {}

  [[nodiscard]] std::shared_ptr<pd::SnapshotStore> store(const pd::S3Credentials& keys = {"id", "secret"}) const {
    return pd::s3_store({.name = "b", .endpoint = server.url(), .credentials = keys},
                        {.attempts = 3, .first_backoff_time = pd::Duration(1)});
  }

  std::atomic<int> requests{0};
  support::LoopbackServer server;
};

}  // namespace

// The four worked examples in the Amazon S3 API reference, "Signature Calculations for the Authorization Header".
TEST_CASE("Requests are signed as in AWS's published examples") {
  const auto signature = [](pd::detail::s3::Message message) {
    constexpr std::time_t may_24_2013 = 1'369'353'600;
    message.headers["host"] = "examplebucket.s3.amazonaws.com";
    const pd::S3Credentials keys{"AKIAIOSFODNN7EXAMPLE", "wJalrXUtnFEMI/K7MDENG/bPxRfiCYEXAMPLEKEY"};
    return signed_headers(message, keys, "us-east-1", may_24_2013).at("authorization");
  };
  CHECK(signature({.method = "GET", .path = "/test.txt", .headers = {{"range", "bytes=0-9"}}}) ==
        "AWS4-HMAC-SHA256 Credential=AKIAIOSFODNN7EXAMPLE/20130524/us-east-1/s3/aws4_request, "
        "SignedHeaders=host;range;x-amz-content-sha256;x-amz-date, "
        "Signature=f0e8bdb87c964420e857bd35b5d6ed310bd44f0170aba48dd91039c6036bdb41");
  CHECK_THAT(
      signature({.method = "PUT",
                 .path = pd::detail::percent_encode("/test$file.text", "/"),
                 .headers = {{"date", "Fri, 24 May 2013 00:00:00 GMT"}, {"x-amz-storage-class", "REDUCED_REDUNDANCY"}},
                 .body = "Welcome to Amazon S3."}),
      contains("98ad721746da40c64f1a55b78f14c238d841ea1380cd77a1b5971af0ece108bd"));
  CHECK_THAT(signature({.method = "GET", .path = "/", .query = {{"lifecycle", ""}}}),
             contains("fea454ca298b7da1c68078a5d1bdbfbbe0d65c699e0f91ac7a200a0136783543"));
  CHECK_THAT(signature({.method = "GET", .path = "/", .query = {{"prefix", "J"}, {"max-keys", "2"}}}),
             contains("34b48302e7b5fa45bde8084f4b7868a86f0a534bc59db6670ed5711ef69dc6f7"));
}

TEST_CASE("A bucket is addressed by path or by host, with the current session token") {
  support::ReceivedRequest seen;
  std::mutex mutex;
  const ScriptedS3 proxy([&](const support::ReceivedRequest& request, support::Peer& peer) {
    const std::lock_guard lock(mutex);
    seen = request;
    peer.respond(200, "bytes");
  });
  using Addressing = pd::S3Bucket::Addressing;
  const auto [addressing, target] =
      GENERATE(std::pair{Addressing::automatic, "http://s3.invalid/base/room/a%20b/%C3%A9%2B/format"},
               std::pair{Addressing::virtual_host, "http://room.s3.invalid/base/a%20b/%C3%A9%2B/format"});
  int refreshed = 0;
  const auto keys = [&] { return pd::S3Credentials{"id", "secret", "token-" + std::to_string(++refreshed)}; };
  const auto store = pd::s3_store(
      {.name = "room", .prefix = "/a b/é+/", .endpoint = "http://s3.invalid/base", .addressing = addressing},
      {.credentials = keys, .proxy = proxy.server.url()});
  CHECK(store->get("format", 1, 2) == "yt");
  CHECK(store->get("format", 0, 9) == "bytes");
  const std::lock_guard lock(mutex);
  CHECK(seen.target == target);
  CHECK(seen.headers.at("x-amz-security-token") == "token-2");
  CHECK_THAT(seen.headers.at("authorization"), contains("x-amz-date;x-amz-security-token,"));
}

TEST_CASE("A bucket comes from the usual variables") {
  const support::ScopedVariable id("AWS_ACCESS_KEY_ID", "id\r");
  const support::ScopedVariable secret("AWS_SECRET_ACCESS_KEY", "secret");
  const support::ScopedVariable token("AWS_SESSION_TOKEN", "token");
  const support::ScopedVariable region("AWS_REGION", nullptr);
  const support::ScopedVariable default_region("AWS_DEFAULT_REGION", "eu-west-2");
  const support::ScopedVariable own_endpoint("AWS_ENDPOINT_URL_S3", nullptr);
  const support::ScopedVariable endpoint("AWS_ENDPOINT_URL", nullptr);

  const pd::S3Bucket bucket = checked_bucket(pd::S3Bucket::from_env("s3://room/a/b/"));
  CHECK(bucket.name == "room");
  CHECK(bucket.prefix == "a/b");
  CHECK(bucket.endpoint == "https://s3.eu-west-2.amazonaws.com");
  CHECK(bucket.addressing == pd::S3Bucket::Addressing::virtual_host);
  CHECK(bucket.credentials.access_key_id.reveal() == "id");
  CHECK(bucket.credentials.session_token.reveal() == "token");
  CHECK(checked_bucket(pd::S3Bucket::from_env("s3://with.dots")).addressing == pd::S3Bucket::Addressing::path);

  const support::ScopedVariable general("AWS_ENDPOINT_URL", "http://127.0.0.1:1");
  CHECK(pd::S3Bucket::from_env("s3://room").endpoint == "http://127.0.0.1:1");
  const support::ScopedVariable particular("AWS_ENDPOINT_URL_S3", "http://127.0.0.1:2");
  CHECK(pd::S3Bucket::from_env("s3://room").endpoint == "http://127.0.0.1:2");

  CHECK_ERROR(pd::S3Bucket::from_env("room"), pd::UserError, "s3://bucket");
  const support::ScopedVariable none("AWS_SECRET_ACCESS_KEY", nullptr);
  CHECK_ERROR(pd::S3Bucket::from_env("s3://room"), pd::UserError, "AWS_SECRET_ACCESS_KEY");
}

TEST_CASE("A bad bucket is refused before anything is sent") {
  const auto check = [](const pd::S3Bucket& bucket) { return checked_bucket(bucket); };
  CHECK_ERROR(check({}), pd::UserError, "name is empty");
  for (const char* name : {"a/b", "..", "a b", "a:b", "-a", "a?b", "a\nb"}) {
    CHECK_ERROR(check({.name = name}), pd::UserError, "the bucket's name");
  }
  for (const char* prefix : {"a/../b", "..", "a//b", "./a", "a\nb", "\xff"}) {
    CHECK_ERROR(check({.name = "b", .prefix = prefix}), pd::UserError, "the prefix");
  }
  CHECK_NOTHROW(check({.name = std::string(pd::limits::bucket_name_bytes, 'a'),
                       .prefix = std::string(pd::limits::bucket_prefix_bytes, 'a')}));
  CHECK_ERROR(check({.name = std::string(pd::limits::bucket_name_bytes + 1, 'a')}), pd::UserError, "at most 255");
  CHECK_ERROR(check({.name = "b", .prefix = std::string(pd::limits::bucket_prefix_bytes + 1, 'a')}), pd::UserError,
              "longer than");
  CHECK_ERROR(check({.name = "b", .region = "x.invalid/"}), pd::UserError, "the region");
  CHECK_ERROR(check({.name = "b", .endpoint = "http://me:word@127.0.0.1:1"}), pd::UserError, "password");
  CHECK_ERROR(check({.name = "b", .credentials = {"id"}}), pd::UserError, "both");
  CHECK_ERROR(pd::s3_store({.name = "b", .endpoint = "http://127.0.0.1:1"}), pd::UserError, "no credentials");
  const pd::S3Bucket usable{.name = "b", .endpoint = "http://127.0.0.1:1", .credentials = {"id", "secret"}};
  CHECK_ERROR(pd::s3_store(usable, {.lease_time = pd::limits::s3_lease_time + std::chrono::seconds(1)}), pd::UserError,
              "lease_time");
}

TEST_CASE("A lasting refusal names its cause and is not repeated") {
  struct Case {
    int status;
    std::string body;
    Kind kind;
    std::string words;
  };
  const std::string token = "short-token";
  const Case given = GENERATE_COPY(
      Case{403, s3_error("RequestTimeTooSkewed"), Kind::clock_skew, "clock differs from the service's by "},
      Case{400, s3_error("ExpiredToken"), Kind::credentials, "expired"},
      Case{403, s3_error("AccessDenied"), Kind::denied, "do not allow"},
      Case{400, s3_error("AuthorizationHeaderMalformed", "<Region>eu-west-2</Region>"), Kind::wrong_region,
           "eu-west-2"},
      Case{301, s3_error("PermanentRedirect"), Kind::wrong_region, "another region"},
      Case{400, s3_error("Bad\x1b" + token), Kind::other, "[redacted]"},
      Case{404, "<html>no S3 here</html>", Kind::other, "status 404"});
  const ScriptedS3 s3([&](const support::ReceivedRequest&, support::Peer& peer) {
    peer.respond(given.status, given.body, "Date: Fri, 24 May 2013 00:00:00 GMT\r\n");
  });
  try {
    s3.store({"id", "secret", token})->get("format", 0, 10);
    FAIL("nothing was thrown");
  } catch (const pd::BucketError& error) {
    CHECK(error.kind() == given.kind);
    CHECK_THAT(error.what(), contains(given.words) && !contains(token) && !contains("\x1b"));
  }
  CHECK(s3.requests == 1);
}

TEST_CASE("A passing fault is tried again, and then reported as one") {
  const auto fault = GENERATE(std::pair{503, "SlowDown"}, std::pair{500, "InternalError"},
                              std::pair{429, "TooManyRequests"}, std::pair{400, "RequestTimeout"});
  std::atomic<int> faults = 2;
  const ScriptedS3 s3([&](const support::ReceivedRequest&, support::Peer& peer) {
    faults-- > 0 ? peer.respond(fault.first, s3_error(fault.second)) : peer.respond(200, "");
  });
  const auto store = s3.store();
  store->put("format", "text");
  CHECK(s3.requests == 3);
  faults = 3;
  CHECK_ERROR(store->put("format", "text"), pd::StoreUnavailableError, fault.second);
  CHECK(s3.requests == 6);
}

TEST_CASE("A listing is whole, or an error") {
  const auto page = [](const std::string& rows, const std::string& next) {
    return "<ListBucketResult xmlns=\"x\">" + rows + "<IsTruncated>" + (next.empty() ? "false" : "true") +
           "</IsTruncated><NextContinuationToken>" + next + "</NextContinuationToken></ListBucketResult>\n";
  };
  const std::string row = "<Contents><Key>a&amp;b/pack-1</Key><Size>7</Size></Contents>";
  SECTION("in pages") {
    const ScriptedS3 s3([&](const support::ReceivedRequest& request, support::Peer& peer) {
      peer.respond(200, request.target.find("continuation-token=x%26%2By") == std::string::npos ? page(row, "x&amp;+y")
                                                                                                : page(row + row, ""));
    });
    const auto blobs = s3.store()->list("pack-");
    REQUIRE(blobs.size() == 3);
    CHECK(blobs[2].name == "pack-1");
    CHECK(blobs[2].size == 7);
  }
  SECTION("past the limit, of objects or of pages") {
    std::atomic<int> rows = 200;
    std::atomic<int> pages = 0;
    const ScriptedS3 s3([&](const support::ReceivedRequest&, support::Peer& peer) {
      std::string body;
      for (int i = 0; i < rows; ++i) body += row;
      peer.respond(200, page(body, rows == 0 ? std::to_string(++pages) : ""));
    });
    const pd::detail::s3::Client client(
        checked_bucket({.name = "b", .endpoint = s3.server.url(), .credentials = {"id", "secret"}}), {}, 200);
    CHECK(client.list("").size() == 200);
    rows = 201;
    CHECK_ERROR(client.list(""), pd::BucketError, "more than 200 objects");
    rows = 0;
    CHECK_ERROR(client.list(""), pd::BucketError, "do not lead to an end");
    CHECK(pages == 3);
  }
  SECTION("malformed") {
    const std::string body = GENERATE_COPY(std::string(), std::string("<html></html>"), page(row, "").substr(0, 90),
                                           page(row, "again"), page("<Contents><Key>a</Key></Contents>", ""));
    const ScriptedS3 s3([&](const support::ReceivedRequest&, support::Peer& peer) { peer.respond(200, body); });
    CHECK_ERROR(s3.store()->list(""), pd::BucketError, "cannot list");
  }
}

TEST_CASE("No text from a server upsets the reading of its documents") {
  const std::vector<std::string> pieces{"<Key>", "</Key>", "&", "&amp;", "&lt", "<", ">", "a", std::string(1, '\0')};
  std::seed_seq seed{6};
  std::mt19937 random(seed);
  for (int round = 0; round < 2000; ++round) {
    std::string xml;
    for (auto count = random() % 12; count > 0; --count) xml += pieces[random() % pieces.size()];
    REQUIRE(pd::detail::s3::text_of(xml, "Key").size() <= xml.size());
    REQUIRE(pd::detail::s3::text_of("<Key>a&lt;&amp;lt;</Key>" + xml, "Key") == "a<&lt;");
  }
}

TEST_CASE("The cache of packs reads ahead within its limits") {
  constexpr std::size_t whole = pd::limits::cached_pack_bytes;
  pd::detail::PackCache cache;
  const auto bytes_fetched_by = [&](std::size_t pack, std::uint64_t offset) {
    std::uint64_t fetched = 0;
    const auto fetch = [&](std::uint64_t, std::uint64_t size) { return std::string(fetched = size, 'x'); };
    CHECK(cache.get(std::to_string(pack), offset, 1, fetch) == "x");
    return fetched;
  };
  constexpr std::size_t packs = pd::limits::pack_cache_bytes / whole + 1;
  for (std::size_t pack = 0; pack < packs; ++pack) {
    for (const auto expected : std::array<std::uint64_t, 4>{1, 1, whole, 0})
      CHECK(bytes_fetched_by(pack, 5) == expected);
  }
  CHECK(bytes_fetched_by(1, whole - 1) == 0);
  CHECK(bytes_fetched_by(1, whole) == 1);
  CHECK(bytes_fetched_by(0, 5) == 1);

  for (std::size_t other = 1; other < pd::limits::cached_packs; ++other) bytes_fetched_by(packs + other, 5);
  CHECK(bytes_fetched_by(1, 5) == 1);
}

#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <optional>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include <paddock/core/stop.hpp>
#include <paddock/detail/io/retry.hpp>
#include <paddock/detail/stores/s3/s3_reply.hpp>
#include <paddock/detail/stores/s3/s3_signature.hpp>
#include <paddock/net/http.hpp>
#include <paddock/sandbox/limits.hpp>
#include <paddock/sandbox/snapshot_store.hpp>
#include <paddock/stores/limits.hpp>
#include <paddock/stores/s3_options.hpp>

namespace paddock::detail::s3 {

struct Call {
  std::stop_token stop{};
  std::function<void()> before_attempt{};  ///< May throw to prevent the request.
};

struct Object {
  std::string name{};
  std::uint64_t size = 0;
  std::optional<std::chrono::seconds> age{};  ///< Measured only by the service's clock.
};

/// Reads and writes the objects directly under a bucket's prefix. Every request is idempotent, and is retried after a
/// transient failure. It is thread-safe.
class Client {
 public:
  /// `bucket` must come from `checked_bucket`.
  Client(S3Bucket bucket, S3StoreOptions options, std::size_t max_objects = limits::bucket_objects)
      : bucket_(std::move(bucket)),
        options_(std::move(options)),
        max_objects_(max_objects),
        folder_(bucket_.prefix.empty() ? "" : bucket_.prefix + "/"),
        http_(server(), {.idle_timeout = options_.idle_timeout,
                         .max_response_bytes = limits::stored_blob_bytes + limits::mib,
                         .ca_file = bucket_.ca_file,
                         .proxy = options_.proxy}) {
    root_ = Url::parse(bucket_.endpoint).path;
    if (!root_.ends_with('/')) root_ += '/';
    if (bucket_.addressing == S3Bucket::Addressing::path) root_ += bucket_.name + '/';
  }

  [[nodiscard]] std::string location() const {
    return concat({"'s3://", bucket_.name, folder_.empty() ? "" : "/", printable(bucket_.prefix), "'"});
  }

  void put(const std::string& name, std::string_view bytes, const Call& call = {}) const {
    require_success(send({.method = "PUT", .path = path_of(name), .body = bytes}, call), "write to");
  }

  [[nodiscard]] std::optional<std::string> get(const std::string& name, std::uint64_t offset = 0,
                                               std::uint64_t size = SnapshotStore::to_the_end) const {
    Message message{.method = "GET", .path = path_of(name)};
    const bool bounded = size <= limits::stored_blob_bytes;
    if (bounded || offset > 0) {
      const std::string last = bounded ? std::to_string(offset + std::max<std::uint64_t>(size, 1) - 1) : "";
      message.headers["range"] = concat({"bytes=", std::to_string(offset), "-", last});
    }
    HttpResponse response = send(message, {});
    if (is_absent(response)) return std::nullopt;
    if (response.status == 416) return "";
    require_success(response, "read from");
    // Some servers return a range with status 200, so the header decides whether this is the whole object.
    if (response.header("content-range").empty()) response.body.erase(0, offset);
    if (response.body.size() > size) response.body.resize(size);
    return std::move(response.body);
  }

  void remove(const std::string& name, const Call& call = {}) const {
    const HttpResponse response = send({.method = "DELETE", .path = path_of(name)}, call);
    if (!is_absent(response)) require_success(response, "remove from");
  }

  /// Returns all matching objects or throws. A partial list is unsafe, since garbage collection acts on what is
  /// missing.
  [[nodiscard]] std::vector<Object> list(std::string_view start, const Call& call = {}) const {
    Message message{.method = "GET",
                    .path = root_.size() > 1 ? root_.substr(0, root_.size() - 1) : root_,
                    .query = {{"list-type", "2"}, {"delimiter", "/"}, {"prefix", concat({folder_, start})}}};
    constexpr std::size_t sparsest_page = 100;  // The lowest average allowed. A full page has 1,000 objects.
    std::vector<Object> objects;
    for (std::set<Digest> tokens;;) {
      const HttpResponse page = send(message, call);
      require_success(page, "list");
      if (!ascii::trim(page.body).ends_with("</ListBucketResult>")) refuse_listing("the answer is not an S3 listing");
      add_objects(page, objects);
      if (text_of(page.body, "IsTruncated") != "true") return objects;
      const std::string token = text_of(page.body, "NextContinuationToken");
      if (token.empty() || !tokens.insert(sha256(token)).second || tokens.size() > max_objects_ / sparsest_page) {
        refuse_listing("its pages do not lead to an end");
      }
      message.query["continuation-token"] = token;
    }
  }

 private:
  [[nodiscard]] Url server() const {
    Url url = Url::parse(bucket_.endpoint);
    url.path.clear();
    if (bucket_.addressing == S3Bucket::Addressing::virtual_host) url.host = concat({bucket_.name, ".", url.host});
    return url;
  }

  [[nodiscard]] std::string path_of(const std::string& name) const {
    return root_ + percent_encode(folder_ + name, "/");
  }

  static bool is_absent(const HttpResponse& response) {
    return response.status == 404 && text_of(response.body, "Code") == "NoSuchKey";
  }

  void add_objects(const HttpResponse& page, std::vector<Object>& objects) const {
    const auto now = date_of(page);
    std::string_view rest = page.body;
    while (const auto row = take_element(rest, "Contents")) {
      const std::string key = text_of(*row, "Key");
      const auto size = ascii::number<std::uint64_t>(text_of(*row, "Size"));
      if (key.empty() || !size) refuse_listing("an object lacks its key or its size");
      if (objects.size() == max_objects_) {
        refuse_listing(concat({"it holds more than ", std::to_string(max_objects_), " objects"}));
      }
      Object object{key.substr(key.rfind('/') + 1), *size};
      const auto written = time_in(text_of(*row, "LastModified"), "%Y-%m-%dT%H:%M:%S");
      if (now && written) object.age = std::chrono::seconds(*now - *written);
      if (!object.name.empty()) objects.push_back(std::move(object));
    }
  }

  [[noreturn]] void refuse_listing(std::string_view fault) const {
    throw BucketError(BucketError::Kind::other, concat({"cannot list ", location(), ": ", fault}));
  }

  /// Makes a service's text safe to show, since it may echo the secrets that it was sent.
  static std::string sanitized(const std::string& text) { return printable(abridge(redact_secrets(text), 400)); }

  static std::string quote(const HttpResponse& response) {
    const std::string code = text_of(response.body, "Code");
    const std::string words = code.empty() ? "" : concat({", ", code, ": ", text_of(response.body, "Message")});
    return concat({"status ", std::to_string(response.status), words});
  }

  void require_success(const HttpResponse& response, std::string_view verb) const {
    if (response.ok()) return;
    const auto [kind, cause] = refusal_in(response);
    throw BucketError(kind, concat({"cannot ", verb, " ", location(), " at ", http_.url().endpoint(), ": ",
                                    sanitized(concat({cause, " (", quote(response), ")"}))}));
  }

  [[nodiscard]] HttpResponse attempt(Message message, const std::stop_token& stop) const {
    const S3Credentials credentials = options_.credentials ? options_.credentials() : bucket_.credentials;
    message.headers["host"] = http_.url().authority();
    const Fields headers = signed_headers(message, credentials, bucket_.region, std::time(nullptr));
    const std::string target = concat({message.path, message.query.empty() ? "" : "?", query_text(message.query)});
    HttpResponse response = http_.send({.method = message.method,
                                        .path = target,
                                        .headers = HttpHeaders(headers.begin(), headers.end()),
                                        .body = {message.body},
                                        .stop = stop,
                                        .repeatable = true});
    if (!response.ok()) response.body = credentials.session_token.redact(std::move(response.body));
    return response;
  }

  /// Returns the first response that is not a transient failure.
  [[nodiscard]] HttpResponse send(const Message& message, const Call& call) const {
    using Unavailable = Retryable<StoreUnavailableError>;
    const auto unavailable = [&](std::string_view fault) { return concat({location(), " is unavailable: ", fault}); };
    const RetryLimits retries{.attempts = options_.attempts,
                              .first_pause = options_.first_backoff_time,
                              .longest_pause = std::chrono::seconds(10),
                              .longest_requested_wait = std::chrono::minutes(1)};
    return retry<Unavailable>(retries, call.stop, [&] {
      if (call.before_attempt) call.before_attempt();
      try {
        HttpResponse response = attempt(message, call.stop);
        if (response.ok() || !is_transient(response)) return response;
        throw Unavailable(unavailable(sanitized(quote(response))), response.retry_after());
      } catch (const HttpError& error) {
        const std::string permanent = concat({"cannot reach ", location(), ": ", error.what()});
        if (error.kind() == HttpError::Kind::untrusted) throw BucketError(BucketError::Kind::untrusted, permanent);
        if (error.kind() == HttpError::Kind::malformed) throw BucketError(BucketError::Kind::other, permanent);
        throw Unavailable(unavailable(error.what()));
      }
    });
  }

  S3Bucket bucket_;
  S3StoreOptions options_;
  std::size_t max_objects_;  // The limit for one listing.
  std::string folder_;       // The prefix of every key.
  HttpClient http_;
  std::string root_;  // The bucket's path, which ends in a slash.
};

}  // namespace paddock::detail::s3

// The HTTP that the egress proxy parses and writes afresh.

#include <filesystem>
#include <optional>

#include <paddock/detail/backends/egress/secret_rules.hpp>
#include <paddock/detail/backends/egress/trust_files.hpp>

#include "fuzz/targets.hpp"

namespace fuzz {
namespace proxy {

namespace pd = paddock;
using pd::detail::ascii::contains;

const std::string value = "fuzz-canary-0123";

pd::BoundSecret bound() { return pd::secret("TOKEN", value, {"a.test"}, {.methods = {"POST"}, .paths = {"/in"}}); }

const pd::detail::SecretRules& rules() {
  static const pd::detail::SecretRules made(std::vector{bound()});
  return made;
}

/// How many bytes the head takes, if it is whole.
template <class Head>
std::optional<std::size_t> parse_head(pd::detail::HttpMessageParser<Head>& parser, std::string_view bytes) {
  std::size_t size = 0;
  while (!parser.is_header_done()) {
    const std::size_t used = size < bytes.size() ? parser.step(bytes.substr(size)).used : 0;
    if (used == 0) return std::nullopt;
    size += used;
  }
  return size;
}

bool check_request(std::string_view bytes) {
  pd::detail::HttpRequestHead head;
  pd::detail::HttpRequestParser parser(head);
  std::string sent;
  try {
    if (!parse_head(parser, bytes)) return false;
    sent = rules().request_head(head, {{"a.test", 443}, true}) + "\r\n";
  } catch (const pd::HttpError&) {
    return false;
  } catch (const pd::detail::ProxyErrorResponse& answer) {
    promise(!contains(answer.what(), value), "a refusal does not hold the secret");
    return false;
  }
  const auto lines = split(sent, "\r\n");
  const auto is_clean = [](std::string_view line) {
    return line.find_first_of({"\r\n\0", 3}) == std::string_view::npos;
  };
  promise(std::ranges::all_of(lines, is_clean) && std::ranges::count(lines, "") == 2, "exactly one head is sent");
  promise(lines.at(1) == "Host: a.test", "the request names the tunnel's host");
  const std::string lowered = pd::detail::ascii::lower(sent);
  for (const char* name : {"\ncontent-length:", "\ntransfer-encoding:", "\nrange:", "\nupgrade:"}) {
    promise(!contains(lowered, name), "the client has no say in the framing");
  }
  if (contains(sent, value) && !contains(bytes, value)) {
    const std::string path = std::filesystem::path(head.target.substr(0, head.target.find('?'))).lexically_normal();
    promise(head.method == "POST" && (path + "/").starts_with("/in/"), "the secret stays in its scope");
    promise(!contains(lines.front(), value), "the secret is not in the URL");
  }
  return true;
}

std::vector<std::string> request_seeds() {
  const std::string placeholder = bound().placeholder();
  return {"POST /in/a.b/%2f?c=../d HTTP/1.1\r\nHost: A.test:443\r\nX-Key: " + placeholder +
              "\r\nConnection: X-Hop\r\nX-Hop: 1\r\nContent-Length: 2\r\n\r\nhi",
          "POST /in HTTP/1.1\r\nAuthorization: Basic " + pd::detail::to_base64("me:" + placeholder) +
              "\r\nRange: bytes=0-1\r\nTransfer-Encoding: chunked\r\n\r\n"};
}

bool check_response(std::string_view bytes) try {
  pd::detail::HttpResponse head;
  pd::detail::HttpResponseParser parser(head);
  if (!parse_head(parser, bytes)) return false;
  const std::string sent = rules().response_head(head, !parser.is_done(), {"a.test", 443});
  promise(!contains(sent, value) && !contains(sent, "\r\n\r\n"), "one head is sent, without the secret");
  return true;
} catch (const pd::HttpError&) {
  return false;
} catch (const pd::detail::ProxyErrorResponse&) {
  return false;
}

std::vector<std::string> response_seeds() {
  return {"HTTP/1.1 302 " + value + "\r\nLocation: /?k=" + value + "\r\nContent-Encoding: identity\r\n\r\n"};
}

bool check_single_request(std::string_view bytes) try {
  pd::detail::SingleRequest single("http://a.test", "");
  std::string sent;
  in_pieces(bytes, [&](std::string_view piece) { sent += single.pass(piece); });
  pd::detail::HttpRequestHead head;
  pd::detail::HttpRequestParser parser(head);
  std::string_view rest = sent;
  for (std::size_t used = 1; used > 0 && !rest.empty() && !parser.is_done(); rest.remove_prefix(used)) {
    used = parser.step(rest).used;
  }
  promise(!parser.is_done() || rest.empty(), "nothing follows the request");
  return parser.is_done();
} catch (const pd::HttpError&) {
  return false;  // the head has grown past the limit
} catch (const pd::detail::ProxyErrorResponse&) {
  return false;
}

std::vector<std::string> single_request_seeds() {
  return {"PUT /a HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n2;x\r\nhi\r\n0\r\nA: b\r\n\r\nGET / HTTP/1.1\r\n\r\n",
          "PUT /a HTTP/1.0\r\nContent-Length: 2\r\n\r\nhiGET / HTTP/1.1\r\n\r\n"};
}

bool check_certificates(std::string_view bytes) {
  const std::string found = pd::detail::certificates_in(bytes);
  promise(!contains(found, "-----BEGIN PRIVATE"), "no key is taken");
  promise(pd::detail::certificates_in(found) == found, "only certificates are taken");
  return !found.empty();
}

std::vector<std::string> certificate_seeds() {
  return {
      "-----BEGIN PRIVATE KEY-----\nAA\n-----END PRIVATE KEY-----\n-----BEGIN CERTIFICATE-----\r\nBB\r\n"
      "-----END CERTIFICATE-----"};
}

}  // namespace proxy

Targets proxy_targets() {
  return {{"secret-request", {proxy::check_request, proxy::request_seeds}},
          {"secret-response", {proxy::check_response, proxy::response_seeds}},
          {"single-request", {proxy::check_single_request, proxy::single_request_seeds}},
          {"certificates", {proxy::check_certificates, proxy::certificate_seeds}}};
}

}  // namespace fuzz

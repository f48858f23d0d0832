#include <paddock/detail/io/http/proxy.hpp>
#include <paddock/detail/io/http/url.hpp>

#include <list>

#include "support/local_service.hpp"
#include "support/support.hpp"

using pd::detail::Url;

TEST_CASE("URLs are read as people write them") {
  const Url url = Url::parse(" HTTPS://me:p%40ss@Api.Example:8443/v1/?api-version=1#top\r\n");
  CHECK(url.tls);
  CHECK(url.credentials.reveal() == "me:p@ss");
  CHECK(url.authority() == "api.example:8443");
  CHECK(url.path == "/v1/");
  CHECK(url.query == "api-version=1");
  CHECK(Url::parse("http://[::1]").authority() == "[::1]");
  CHECK(Url::parse("https://a.example/x@y").endpoint() == "a.example:443");
  CHECK(Url::parse("http://[::FFFF:1.2.3.4]:81").endpoint() == "[::ffff:1.2.3.4]:81");
  CHECK(Url::parse("http://me:50%off@a").credentials.reveal() == "me:50%off");
  CHECK(Url::parse("http://a?b/c").query == "b/c");
  const Url nested = Url::parse("https://gateway/to/https://b?back=http://c");
  CHECK(nested.host == "gateway");
  CHECK(nested.path == "/to/https://b");
  CHECK(nested.query == "back=http://c");
}

TEST_CASE("percent-encoding keeps only unreserved bytes, and decoding undoes it") {
  using pd::detail::percent_decode, pd::detail::percent_encode;
  CHECK(percent_encode("aZ9-._~ /+*é") == "aZ9-._~%20%2F%2B%2A%C3%A9");
  CHECK(percent_encode("a/b c", "/") == "a/b%20c");
  std::string bytes;
  for (int code = 0; code < 256; ++code) bytes += static_cast<char>(code);
  CHECK(percent_decode(percent_encode(bytes)) == bytes);
  for (const char* bad : {"%", "a%4", "%4z", "%-1", "%%41"}) CHECK_FALSE(percent_decode(bad));
}

TEST_CASE("a bad URL is named, and not quoted") {
  CHECK_ERROR(Url::parse("localhost:8080/v1", "BASE"), pd::UserError, "BASE must begin with http:// or https://");
  CHECK_ERROR(Url::parse("http:///v1"), pd::UserError, "no valid host");
  for (const char* bad : {"http://[::1", "http://[]", "http://[::1]x", "http://[cafe.de]", "http://:80"}) {
    CHECK_ERROR(Url::parse(bad), pd::UserError, "no valid host");
  }
  CHECK_ERROR(Url::parse("http://a:65536"), pd::UserError, "port");
  CHECK_ERROR(Url::parse("http://a/x\r\nHost: b"), pd::UserError, "control character");
  CHECK_THROWS_WITH(Url::parse("http://me:hunter2@a:x"), !support::contains("hunter2"));
}

TEST_CASE("NO_PROXY matches domains, ports, addresses and ranges") {
  const auto bypasses = [](const char* url, const char* list) { return bypasses_proxy(Url::parse(url), list); };
  CHECK(bypasses("http://a.example", "*"));
  CHECK(bypasses("http://a.example", "other, .EXAMPLE"));
  CHECK(bypasses("http://a.example", "*.example"));
  CHECK(bypasses("https://a.example", "a.example:443"));
  CHECK(bypasses("http://a.example.", "example"));
  CHECK(bypasses("http://a.example", "other\n\ta.example."));
  CHECK(bypasses("http://10.1.2.3", "10.0.0.0/8"));
  CHECK(bypasses("http://[fd00::1]:81", "fd00::/8"));
  CHECK(bypasses("http://[fd00::1]:81", "[fd00:0::1]:81"));
  CHECK_FALSE(bypasses("http://notexample", "example"));
  CHECK_FALSE(bypasses("http://a.example", "a.example:443,,.,:"));
  CHECK_FALSE(bypasses("http://11.1.2.3", "10.0.0.0/8,2.3,11.1.2.3/x,::/0"));
}

TEST_CASE("the usual variables choose the proxy") {
  const auto proxy_of = [](const char* url) {
    const auto proxy = proxy_from_environment(Url::parse(url));
    return proxy ? proxy->endpoint() : "none";
  };
  const support::ScopedVariable http("http_proxy", "plain.example:3128");
  const support::ScopedVariable unset_https("https_proxy", nullptr);
  const support::ScopedVariable https("HTTPS_PROXY", "http://secure.example:8080/");
  const support::ScopedVariable unset_exceptions("no_proxy", nullptr);
  const support::ScopedVariable exceptions("NO_PROXY", "inside.example");
  CHECK(proxy_of("http://a.example") == "plain.example:3128");
  CHECK(proxy_of("https://a.example") == "secure.example:8080");
  CHECK(proxy_of("https://x.inside.example") == "none");
  CHECK(proxy_of("http://127.0.0.1:8080") == "none");

  const support::ScopedVariable socks("http_proxy", "socks5://localhost:1080");
  CHECK_ERROR(proxy_of("http://a.example"), pd::UserError, "http_proxy must begin with http://");
  CHECK(proxy_of("http://localhost") == "none");
}

TEST_CASE("HTTP_PROXY is ignored in a CGI program, where a client can set it") {
  const Url target = Url::parse("http://a.example");
  std::list<support::ScopedVariable> unset;
  for (const char* name : {"http_proxy", "all_proxy", "ALL_PROXY", "no_proxy", "NO_PROXY", "REQUEST_METHOD"}) {
    unset.emplace_back(name, nullptr);
  }
  const support::ScopedVariable proxy("HTTP_PROXY", "proxy.example:3128");
  CHECK(proxy_from_environment(target));
  const support::ScopedVariable cgi("REQUEST_METHOD", "GET");
  CHECK_FALSE(proxy_from_environment(target));
}

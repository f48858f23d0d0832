#define CPPHTTPLIB_OPENSSL_SUPPORT
#include <httplib.h>
#include <openssl/pem.h>

#include <catch2/generators/catch_generators.hpp>

#include <paddock/net/http.hpp>

#include "support/local_service.hpp"
#include "support/support.hpp"

using pd::detail::HttpClient;

namespace {

/// Echoes a request's body, over TLS with a self-signed certificate for `names` or else over plain HTTP.
class EchoSite {
 public:
  EchoSite() : server_(std::make_unique<httplib::Server>()) { start(); }

  explicit EchoSite(const char* names, long valid_seconds = 3600) {
    const std::unique_ptr<EVP_PKEY, decltype(&EVP_PKEY_free)> key(EVP_PKEY_Q_keygen(nullptr, nullptr, "ED25519"),
                                                                  EVP_PKEY_free);
    const std::unique_ptr<X509, decltype(&X509_free)> owner(X509_new(), X509_free);
    X509* const x509 = owner.get();
    X509_set_version(x509, X509_VERSION_3);
    X509_gmtime_adj(X509_getm_notBefore(x509), -7200);
    X509_gmtime_adj(X509_getm_notAfter(x509), valid_seconds);
    X509_set_pubkey(x509, key.get());
    X509_NAME_add_entry_by_txt(X509_get_subject_name(x509), "O", MBSTRING_ASC,
                               reinterpret_cast<const unsigned char*>("test"), -1, -1, 0);
    X509_set_issuer_name(x509, X509_get_subject_name(x509));
    X509_EXTENSION* const extension = X509V3_EXT_conf_nid(nullptr, nullptr, NID_subject_alt_name, names);
    X509_add_ext(x509, extension, -1);
    X509_EXTENSION_free(extension);
    X509_sign(x509, key.get(), nullptr);
    BIO* const file = BIO_new_file(certificate().c_str(), "w");
    PEM_write_bio_X509(file, x509);
    PEM_write_bio_PrivateKey(file, key.get(), nullptr, nullptr, 0, nullptr, nullptr);
    BIO_free(file);
    server_ = std::make_unique<httplib::SSLServer>(certificate().c_str(), certificate().c_str());
    start();
  }

  ~EchoSite() { server_->stop(); }

  [[nodiscard]] std::filesystem::path certificate() const { return folder_ / "site.pem"; }
  [[nodiscard]] std::string at(const std::string& origin) const { return origin + ":" + std::to_string(port_); }

 private:
  void start() {
    server_->Post("/", [](const httplib::Request& request, httplib::Response& response) {
      response.set_header("X-Client-Port", std::to_string(request.remote_port));
      response.set_header("X-Saw-Proxy-Password", request.has_header("Proxy-Authorization") ? "yes" : "no");
      response.set_header("X-Via", request.get_header_value("Via"));
      response.set_content(request.body, "text/plain");
    });
    server_->set_keep_alive_timeout(100);
    port_ = server_->bind_to_any_port("127.0.0.1");
    thread_ = std::jthread([this] { server_->listen_after_bind(); });
    server_->wait_until_ready();
  }

  support::TempDir folder_;
  std::unique_ptr<httplib::Server> server_;
  int port_ = 0;
  std::jthread thread_;
};

}  // namespace

TEST_CASE("TLS carries large bodies over one connection, with the authorities loaded once") {
  const EchoSite site("DNS:localhost,IP:127.0.0.1");
  const HttpClient client(site.at(GENERATE("https://localhost", "https://127.0.0.1")), {.ca_file = site.certificate()});
  std::string large;
  while (large.size() < pd::limits::mib) large += std::to_string(large.size());
  const auto first = client.send({.body = {"<", large, ">"}});
  CHECK((first.body == "<" + large + ">"));

  std::filesystem::remove(site.certificate());
  CHECK(client.send({.headers = {{"Connection", "close"}}}).header("x-client-port") == first.header("x-client-port"));
  CHECK(client.send({.body = {"again"}}).body == "again");
}

TEST_CASE("a certificate must be trusted, current and for the host") {
  const EchoSite site("DNS:localhost");
  CHECK_ERROR(HttpClient(site.at("https://localhost")).send({}), pd::HttpError, "not trusted (self-signed");
  CHECK_ERROR(HttpClient(site.at("https://127.0.0.1"), {.ca_file = site.certificate()}).send({}), pd::HttpError,
              "IP address mismatch");
  const EchoSite other("DNS:other.example");
  CHECK_ERROR(HttpClient(other.at("https://localhost"), {.ca_file = other.certificate()}).send({}), pd::HttpError,
              "hostname mismatch");
  const EchoSite expired("DNS:localhost", -60);
  CHECK_ERROR(HttpClient(expired.at("https://localhost"), {.ca_file = expired.certificate()}).send({}), pd::HttpError,
              "expired");

  const support::ScopedVariable system_authorities("SSL_CERT_FILE", site.certificate());
  CHECK(HttpClient(site.at("https://localhost")).send({}).ok());
}

TEST_CASE("a CA file may be saved with a byte-order mark, CRLF and no last newline") {
  const EchoSite site("DNS:localhost");
  std::string saved = "\xEF\xBB\xBF";
  for (const char c : support::read_file(site.certificate())) saved += c == '\n' ? "\r\n" : std::string(1, c);
  saved.resize(saved.find("\r\n-----BEGIN PRIVATE"));
  const support::TempDir folder;
  support::write_file(folder / "my ca.pem", saved);
  CHECK(HttpClient(site.at("https://localhost"), {.ca_file = folder / "my ca.pem"}).send({}).ok());
}

TEST_CASE("a CA file is read only for https, and a bad one is named") {
  const EchoSite site;
  CHECK(HttpClient(site.at("http://127.0.0.1"), {.ca_file = "absent.pem"}).send({}).ok());
  CHECK_ERROR(HttpClient(site.at("https://127.0.0.1"), {.ca_file = "absent.pem"}).send({}), pd::UserError,
              "absent.pem");
}

TEST_CASE("a real proxy carries plain and tunnelled requests, and alone sees its password") {
  const support::TempDir folder;
  const std::string port = std::to_string(support::free_port());
  support::write_file(folder / "proxy.conf",
                      "Listen 127.0.0.1\nBasicAuth me hunter2\nTimeout 100\nPort " + port + "\n");
  const support::LocalService proxy({"tinyproxy", "-d", "-c", folder / "proxy.conf"},
                                    [&] { return support::answers("http://127.0.0.1:" + port); });
  const std::string address = "http://me:hunter2@127.0.0.1:" + port;
  const support::ScopedVariable http("http_proxy", address);
  const support::ScopedVariable https("https_proxy", address);
  const support::ScopedVariable unset_lower("no_proxy", nullptr);
  const support::ScopedVariable unset_upper("NO_PROXY", nullptr);

  const EchoSite plain;
  const auto relayed = HttpClient(plain.at("http://127.0.0.1")).send({.body = {"hi"}});
  CHECK(relayed.body == "hi");
  CHECK_THAT(std::string(relayed.header("x-via")), support::contains("tinyproxy"));

  const EchoSite secure("IP:127.0.0.1");
  const std::string url = secure.at("https://127.0.0.1");
  const auto tunnelled = HttpClient(url, {.ca_file = secure.certificate()}).send({.body = {"hi"}});
  CHECK(tunnelled.body == "hi");
  CHECK(tunnelled.header("x-saw-proxy-password") == "no");
  support::wait_until([&] { return support::contains("CONNECT " + secure.at("127.0.0.1")).match(proxy.output()); });

  CHECK_ERROR(HttpClient(url).send({}), pd::HttpError, "not trusted");
  CHECK_THROWS_WITH(HttpClient(url, {.proxy = "me:wrong@127.0.0.1:" + port}).send({}),
                    support::contains("refused the tunnel with status 40") && !support::contains("wrong"));

  const support::ScopedVariable exception("no_proxy", "127.0.0.1");
  CHECK(HttpClient(plain.at("http://127.0.0.1")).send({}).header("x-via").empty());
}

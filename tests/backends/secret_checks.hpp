#pragma once

// What must hold of secrets on each backend that has them.

#include <fstream>
#include <string>

#include "package_site.hpp"

namespace secret_checks {

using harness::run;

inline const std::string canary = "tok_9fQ2-canary-Zx81LmW4";

/// A TLS server that demands the canary.
struct GuardedSite : harness::PackageSite {
  GuardedSite() : PackageSite("https", canary) {}

  [[nodiscard]] pd::ManifestSpec manifest(pd::SecretScope scope = {}) const {
    return pd::Manifest{pd::secret("TOKEN", canary, {host}, std::move(scope)), pd::env("URL", url),
                        pd::env("SITE", host)};
  }

  /// `options`, with the site's private address allowed and its certificate trusted by the proxy.
  template <class Options>
  [[nodiscard]] Options trusting(Options options) const {
    options.network = pd::Network::allow({address});
    options.proxy.ca_file = certificate();
    return options;
  }
};

inline void check_clients(const pd::Session& session) {
  CHECK(run(session, "curl -s -o /dev/null -w %{http_code} $URL/page") == "401");
  CHECK(run(session, R"(curl -fsS -H "Authorization: Bearer $TOKEN" $URL/page)") == "page\n");
  CHECK(run(session, "git clone -q https://me:$TOKEN@$SITE/repo.git && cat repo/note") == "commit\n");
  CHECK(run(session,
            "pip install -q --disable-pip-version-check -i https://me:$TOKEN@$SITE/simple -t lib pony && "
            "python3 lib/pony.py") == "wheel\n");
  CHECK(run(session, R"(echo "//$SITE/:_authToken=$TOKEN" > .npmrc; echo {} > package.json
    npm install --no-audit --fetch-retries 0 --no-update-notifier --registry $URL pony >&2 &&
    cat node_modules/pony/note)") == "tarball\n");
  CHECK(run(session, R"(python3 -c 'import os, urllib.request as u; from pip._vendor import requests
url, token = os.environ["URL"] + "/page", os.environ["TOKEN"]
print(u.urlopen(u.Request(url, headers={"Authorization": "Bearer " + token})).read().decode(), end="")
print(requests.get(url, auth=("me", token)).text, end="")')") == "page\npage\n");
  CHECK(run(session, R"(curl -fsS -H "Authorization: Bearer $TOKEN" $URL/echo | tee echoed)") ==
        "Bearer " + std::string(canary.size(), '*'));
  CHECK(session.take_refusals().empty());

  // The search is read from a file that it leaves out, so that no process has it among its arguments.
  const auto found = [&](const std::string& text) {
    session.write("wanted", text + "\n");
    return run(session,
               "/usr/bin/grep -rlsF -f wanted --exclude wanted . ~ /tmp /.paddock "
               "/proc/[0-9]*/environ /proc/[0-9]*/cmdline; :");
  };
  CHECK_THAT(found(session.manifest().secrets.at(0).placeholder()),
             support::contains(".npmrc") && support::contains("environ"));
  CHECK_THAT(found("BEGIN CERTIFICATE"), support::contains("/.paddock/tls/bundle.pem"));
  CHECK(found(canary).empty());
  CHECK(found("PRIVATE KEY").empty());
  CHECK(harness::fails(session, "echo >> $SSL_CERT_FILE"));
}

/// The most memory that this process has held, in KiB.
inline std::size_t peak_memory() {
  std::ifstream status("/proc/self/status");
  for (std::string word; status >> word && word != "VmHWM:";) continue;
  std::size_t peak = 0;
  status >> peak;
  return peak;
}

inline void check_flat_memory(const pd::Session& session) {
  const auto pass = [&](std::size_t mebibytes) {
    const std::string count = std::to_string(mebibytes);
    const std::string bytes = std::to_string(mebibytes * pd::limits::mib);
    CHECK(run(session, "curl -fsS -u me:$TOKEN $URL/zeros/" + count + " | wc -c") == bytes + "\n");
    CHECK(run(session, "head -c " + bytes + " /dev/zero | curl -fsS -u me:$TOKEN -T - $URL/sink") == bytes);
  };
  pass(1);
  std::ofstream("/proc/self/clear_refs") << "5";  // forgets the peak so far
  const std::size_t before = peak_memory();
  pass(1024);
  const std::size_t after = peak_memory();
  CAPTURE(before, after);
  CHECK(before > 0);
  CHECK(after < before + 16 * pd::limits::kib);
}

}  // namespace secret_checks

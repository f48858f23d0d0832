#pragma once

#include <filesystem>
#include <initializer_list>
#include <optional>
#include <string>

#include <paddock/sandbox/workspace.hpp>

#include "harness.hpp"

namespace harness {

inline void need_programs(const pd::Session& session, std::initializer_list<std::string> programs) {
  for (const auto& program : programs) {
    if (!session.exec("command -v " + program).ok()) support::missing(program + " in /usr");
  }
}

inline constexpr const char* make_packages = R"sh(set -e
openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout key.pem -out cert.pem -subj /CN=test \
  -addext subjectAltName=DNS:localhost
mkdir -p site/simple/pony work/pony-1.0.dist-info work/package
echo page > site/page
cd work
echo 'print("wheel")' > pony.py
printf 'Metadata-Version: 2.1\nName: pony\nVersion: 1.0\n' > pony-1.0.dist-info/METADATA
printf 'Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n' > pony-1.0.dist-info/WHEEL
: > pony-1.0.dist-info/RECORD
python3 -m zipfile -c ../site/simple/pony/pony-1.0-py3-none-any.whl pony.py pony-1.0.dist-info
echo '{"name":"pony","version":"1.0.0"}' > package/package.json
echo tarball > package/note
tar czf ../site/pony.tgz package
echo '{"name":"pony","dist-tags":{"latest":"1.0.0"},
  "versions":{"1.0.0":{"name":"pony","version":"1.0.0","dist":{"tarball":"'$URL'/pony.tgz"}}}}' > ../site/pony
echo commit > note
git init -q && git add note && git -c user.name=t -c user.email=t@example.invalid commit -qm one
git clone -q --bare . ../site/repo.git && git -C ../site/repo.git update-server-info
)sh";

/// With a token, it demands that as a bearer token or a Basic password. /echo repeats the request's credentials,
/// /zeros/N gives N MiB, and a PUT is answered with the size of its body.
inline constexpr const char* serve_packages = R"(import base64, http.server, os, ssl, sys
folder, scheme, port, token = sys.argv[1:]
os.chdir(folder + "/site")
class Handler(http.server.SimpleHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    def begin(self, status, size):
        self.send_response(status)
        self.send_header("Content-Length", str(size))
        if status == 401: self.send_header("WWW-Authenticate", 'Basic realm="site"')
        self.end_headers()
    def say(self, text):
        self.begin(200, len(text))
        self.wfile.write(text.encode())
    def admits(self):
        kind, _, given = self.headers.get("Authorization", "").partition(" ")
        if kind == "Basic": given = base64.b64decode(given).decode().partition(":")[2]
        if token and given != token: self.begin(401, 0)
        return not token or given == token
    def do_GET(self):
        if not self.admits(): return
        if self.path == "/echo": return self.say(self.headers["Authorization"])
        if not self.path.startswith("/zeros/"): return super().do_GET()
        self.begin(200, int(self.path[7:]) << 20)
        for _ in range(int(self.path[7:])): self.wfile.write(bytes(1 << 20))
    def do_PUT(self):
        if not self.admits(): return
        total = 0
        while size := int(self.rfile.readline(), 16): total += len(self.rfile.read(size + 2)) - 2
        self.rfile.readline()
        self.say(str(total))
server = http.server.ThreadingHTTPServer(("127.0.0.1", int(port)), Handler)
if scheme == "https":
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain("../cert.pem", "../key.pem")
    server.socket = tls.wrap_socket(server.socket, server_side=True)
open("../ready", "w").close()
server.serve_forever()
)";

/// A loopback server with a page, a git repository, a wheel and an npm package. Its certificate names `localhost`.
struct PackageSite {
  explicit PackageSite(const std::string& scheme, const std::string& token = "")
      : url(scheme + "://localhost:" + port) {
    need_programs(files, {"curl", "git", "npm", "openssl", "pip", "python3"});
    run(files, make_packages);
    server.emplace(std::vector<std::string>{"python3", "-c", serve_packages, *files.host_path(), scheme, port, token},
                   [&] { return files.stat("ready").has_value(); });
  }

  [[nodiscard]] std::filesystem::path certificate() const { return *files.host_path() / "cert.pem"; }

  std::string port = std::to_string(support::free_port());
  std::string host = "localhost:" + port;
  std::string address = "127.0.0.1:" + port;
  std::string url;
  pd::Session files = pd::open_sandbox(pd::Isolated(), pd::Manifest{pd::env("URL", url)});
  std::optional<support::LocalService> server;
};

}  // namespace harness

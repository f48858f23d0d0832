#include "../backends/secret_checks.hpp"
#include "harness.hpp"

namespace docker_secrets_test {

using secret_checks::GuardedSite;

/// Its image is busybox, with an authority of its own and the links that this machine's programs need once /usr is
/// granted.
pd::Session open(const GuardedSite& site) {
  const auto builder = pd::Session::create(pd::UnixLocal());
  builder.write("image.tar", support::docker_engine().image_archive());
  harness::run(builder, R"(set -e; mkdir -p root/etc/ssl/certs; cd root; tar -xf ../image.tar; ln -s usr/lib usr/lib64 .
    cp -a /etc/alternatives etc; echo '# of the image' > etc/ssl/certs/ca-certificates.crt; tar -cf ../image.tar .)");
  support::docker_engine().request("POST", "/images/create?fromSrc=-&repo=clients", builder.read("image.tar"));
  auto options = site.trusting(support::docker_engine().options());
  options.image = "clients";
  pd::ManifestSpec manifest = site.manifest();
  manifest.grants.push_back(pd::grant("/usr"));
  return pd::Session::create(pd::Docker(options), manifest);
}

TEST_CASE_METHOD(GuardedSite, "curl, git, pip and npm authenticate with a secret that Docker does not hold",
                 "[docker]") {
  const auto session = open(*this);
  secret_checks::check_clients(session);
  CHECK(harness::run(session, "tail -n 1 $SSL_CERT_FILE") == "# of the image\n");
  const auto& engine = support::docker_engine();
  const pd::Json containers = engine.get("/containers/json");
  REQUIRE(!containers.empty());
  for (const auto& container : containers) {
    CHECK_THAT(engine.request("GET", "/containers/" + container["Id"].get<std::string>() + "/json"),
               !support::contains(secret_checks::canary));
  }
}

TEST_CASE_METHOD(GuardedSite, "A gigabyte passes each way with a secret on Docker, in flat memory",
                 "[docker][long][no-sanitizer]") {
  secret_checks::check_flat_memory(open(*this));
}

}  // namespace docker_secrets_test

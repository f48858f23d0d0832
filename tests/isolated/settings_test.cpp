#include "../backends/harness.hpp"

namespace isolated_settings_test {

namespace fs = std::filesystem;
using harness::run;

TEST_CASE("Programs of /usr find their settings under /etc", "[any-user]") {
  const auto session = pd::Session::create(pd::Isolated{});
  CHECK(run(session, "date +%Z") == run(pd::Session::create(pd::UnixLocal{}), "date +%Z"));
  if (fs::exists("/bin/bash")) CHECK(run(session, "getent passwd agent | cut -d: -f7") == "/bin/bash\n");
  for (const char* link :
       {"/usr/share/maven/bin/m2.conf", "/usr/share/maven/conf/logging", "/usr/lib/R/etc/ldpaths",
        "/usr/share/locale/locale.alias", "/usr/share/groff/site-tmac", "/usr/lib/ssl/openssl.cnf"}) {
    CAPTURE(link);
    CHECK(session.exec(std::string("test -r ") + link).ok() == fs::exists(link));
  }
}

TEST_CASE("Settings that can hold passwords stay out of the sandbox") {
  const auto session = pd::Session::create(pd::Isolated{});
  for (const std::string path : {"/etc/maven/settings.xml", "/etc/pip.conf", "/etc/npmrc", "/etc/gitconfig",
                                 "/etc/wgetrc", "/etc/environment", "/etc/ssl/private", "/etc/perl/Net"}) {
    CHECK_FALSE(pd::Isolated::exposes(path));
    run(session, "test ! -e " + path);
  }
}

}  // namespace isolated_settings_test

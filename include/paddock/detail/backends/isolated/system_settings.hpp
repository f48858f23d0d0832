#pragma once

#include <array>
#include <filesystem>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <paddock/core/text.hpp>
#include <paddock/detail/platform/files.hpp>
#include <paddock/detail/platform/patterns.hpp>

namespace paddock::detail {

/// What the programs in /usr need from /etc, as glob patterns. It is a fixed list, since there is no reliable way to
/// tell a setting from a secret. Files that are meant to hold passwords or addresses with passwords must stay out of
/// it: Maven's settings.xml, pip.conf, npmrc, gitconfig, php.ini, R's site files, Perl's Net and CPAN settings, and
/// ssl/private.
inline constexpr auto shown_etc_patterns = std::to_array<std::string_view>(
    {// The system
     "alternatives", "debian_version", "ld.so.cache", "ld.so.conf", "ld.so.conf.d", "locale.alias", "localtime",
     "lsb-release", "mime.types", "os-release", "protocols", "services", "terminfo", "timezone",
     // TLS
     "ca-certificates", "crypto-policies", "gnutls/config", "pki/ca-trust", "pki/java/cacerts", "pki/tls/cert.pem",
     "pki/tls/certs", "pki/tls/openssl.cnf", "ssl/cert.pem", "ssl/certs", "ssl/openssl.cnf",
     // Languages and build tools
     "R/Makeconf", "R/Renviron", "R/javaconf", "R/ldpaths", "fpc.cfg", "gnucobol", "groovy/groovy-starter.conf", "java",
     "java-*", "java[0-9]*", "m2.conf", "maven/logging", "maven/m2.conf", "maven/toolchains.xml", "mono/config",
     "ocamlfind.conf", "octave.conf", "perl/XML", "php/*/cli/conf.d", "php/*/mods-available",
     "python[23].*/sitecustomize.py",
     // Documents and images
     "ImageMagick-*", "X11/rgb.txt", "fonts", "ghostscript", "groff", "papersize", "texmf", "xml"});

/// The parts of the host's /etc that commands see. None holds a credential or names a user.
inline std::vector<std::filesystem::path> shown_etc_paths() {
  std::vector<std::filesystem::path> paths;
  for_each_name(os::open("/etc", Open::directory), [&](const char* name) {
    for (const std::string_view pattern : shown_etc_patterns) {
      if (pattern.front() != *name) continue;  // no pattern starts with a wildcard
      const std::string top(pattern.substr(0, pattern.find('/')));
      if (!os::glob_matches(top, name)) continue;
      for (auto& path : os::glob(concat({"/etc/", name, pattern.substr(top.size())}))) {
        if (os::exists(path)) paths.push_back(std::move(path));
      }
    }
  });
  return paths;
}

}  // namespace paddock::detail

#pragma once

#include <fcntl.h>
#include <fnmatch.h>
#include <glob.h>
#include <unistd.h>

#include <array>
#include <filesystem>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include <paddock/core/text.hpp>
#include <paddock/detail/platform/fd.hpp>

namespace paddock::detail {

/// What the programs in /usr need from /etc, as glob patterns. It is a fixed list, since nothing else can tell a
/// setting from a secret. Files that are meant to hold passwords or addresses with passwords must stay out of it:
/// Maven's settings.xml, pip.conf, npmrc, gitconfig, php.ini, R's site files, Perl's Net and CPAN settings, and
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

/// Appends the existing paths that match.
inline void add_matching_paths(const std::string& pattern, std::vector<std::filesystem::path>& paths) {
  glob_t found{};
  if (::glob(pattern.c_str(), GLOB_NOSORT, nullptr, &found) == 0) {
    for (const char* path : std::span(found.gl_pathv, found.gl_pathc)) {
      if (::access(path, F_OK) == 0) paths.emplace_back(path);
    }
  }
  ::globfree(&found);
}

/// The parts of the host's /etc that commands see. None holds a credential or names a user.
inline std::vector<std::filesystem::path> shown_etc_paths() {
  std::vector<std::filesystem::path> paths;
  for_each_name(Fd(::open("/etc", O_RDONLY | O_DIRECTORY | O_CLOEXEC)), [&](const char* name) {
    for (const std::string_view pattern : shown_etc_patterns) {
      if (pattern.front() != *name) continue;  // no pattern starts with a wildcard
      const std::string top(pattern.substr(0, pattern.find('/')));
      if (::fnmatch(top.c_str(), name, 0) == 0) {
        add_matching_paths(concat({"/etc/", name, pattern.substr(top.size())}), paths);
      }
    }
  });
  return paths;
}

}  // namespace paddock::detail

#pragma once

#include <string>
#include <string_view>

#include <paddock/detail/backends/docker/file_view.hpp>
#include <paddock/detail/backends/egress/egress_proxy.hpp>
#include <paddock/detail/backends/egress/trust_files.hpp>

namespace paddock::detail::docker {

/// Writes the plan's trust files into the private volume. The bundle gets the image's own authorities too.
inline std::string trust_script(const EgressPlan& egress) {
  if (egress.trust_files.empty()) return {};
  constexpr std::size_t argument_bytes = 64 * limits::kib;  // in some shells, `printf` is a program
  const std::string folder = join_path(private_view, base_name(trust_folder));
  std::string script = concat({"\nmkdir -p", word(folder)});
  for (const auto& [name, content] : egress.trust_files) {
    script += "\n{";
    for (std::size_t at = 0; at < content.size(); at += argument_bytes) {
      script += concat({" printf %s", word(content.substr(at, argument_bytes)), ";"});
    }
    if (name == bundle_file_name) {
      script += " for own in";
      for (const char* path : system_bundle_paths) script += word(path);
      script += R"sh(; do if [ -f "$own" ]; then cat "$own"; break; fi; done;)sh";
    }
    script += concat({" } >", word(join_path(folder, name))});
  }
  return script;
}

}  // namespace paddock::detail::docker

#pragma once

#include <string>

#include <paddock/backends/docker.hpp>

#include "../backends/harness.hpp"
#include "support/docker_engine.hpp"

namespace harness {

inline pd::Docker docker() { return pd::Docker(support::docker_engine().options()); }

/// With the network and the limits of `wanted`.
inline pd::Docker docker_with(const pd::DockerOptions& wanted) {
  auto options = support::docker_engine().options();
  options.network = wanted.network;
  options.limits = wanted.limits;
  return pd::Docker(options);
}

inline pd::Session docker_session(const pd::ManifestSpec& manifest = {}) {
  return pd::Session::create(docker(), manifest);
}

/// Makes an image of this machine's own tools, with no busybox, and returns its name.
inline std::string gnu_image(const std::string& shell, const support::DockerEngine& engine = support::docker_engine()) {
  const auto builder = pd::Session::create(pd::UnixLocal());
  run(builder, "shell=" + shell + R"sh(; set -e; mkdir -p root/bin root/tmp; chmod 1777 root/tmp
    for tool in $shell cat chmod chown cp dd grep head id ln ls mkdir mkfifo mv printf readlink rm rmdir setsid sleep stat \
                perl stty touch tr true tty xargs; do
      cp /bin/$tool root/bin/
      cp --parents $(ldd /bin/$tool | grep -o '/[^ ]*') root/
    done
    ln -s $shell root/bin/sh; tar -C root -cf image.tar .)sh");
  engine.request("POST", "/images/create?fromSrc=-&repo=" + shell, builder.read("image.tar"));
  return shell;
}

}  // namespace harness

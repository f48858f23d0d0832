#include "support/docker_engine.hpp"

#include <fcntl.h>
#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <future>
#include <iostream>
#include <stdexcept>

#include <paddock/detail/platform/fd.hpp>
#include <paddock/net/http.hpp>
#include <paddock/sandbox/error.hpp>

#include "support/fixture.hpp"

namespace support {
namespace {

// Everything is in memory or in $1. The shell stays as the first process, to reap the engine's orphans.
constexpr const char* engine_script = R"sh(set -e
cd "$1"; cgroup=$2; shift 2
PATH=$PATH:/usr/sbin:/sbin
command -v ip busybox || exit 127
mkdir -p data etc image/bin image/etc image/root image/tmp
chmod 1777 image/tmp
cp "$(command -v busybox)" image/bin/
chroot image /bin/busybox --install -s /bin || exit 127
echo 'root:x:0:0:root:/root:/bin/sh' > image/etc/passwd
tar -C image -cf image.tar .
ip link set lo up
mount -t tmpfs tmpfs /run
mount -t tmpfs tmpfs data
)sh";

constexpr const char* dockerd_script = R"sh(
command -v dockerd || exit 127
echo '{}' > daemon.json
if [ -d /etc/docker ]; then mount --bind etc /etc/docker; fi
env -i PATH="$PATH" dockerd --host "unix://$PWD/docker.sock" --data-root "$PWD/data" --exec-root /run/engine \
  --pidfile /run/engine.pid --config-file daemon.json --cgroup-parent "$cgroup" \
  --iptables=false --ip-masq=false --ip-forward=false --ip 127.0.0.1 "$@" &
wait $!
)sh";

// Podman makes its cgroups at the top of each hierarchy, so in version 1 it is shown one of the test's own as the top.
constexpr const char* podman_script = R"sh(
command -v podman || exit 127
for folder in /dev/shm /var/lib; do mount -t tmpfs tmpfs $folder; done
echo > etc/registries.conf
: > remount
while IFS=: read -r _ controllers path; do
  top=/sys/fs/cgroup/${controllers#name=} kind="cgroup -o $controllers"
  [ "$controllers" ] || top=/sys/fs/cgroup/unified kind=cgroup2
  [ -d $top ] || continue
  mkdir -p "$top$path/$cgroup"
  if [ "$controllers" = cpuset ]; then
    for file in cpuset.cpus cpuset.mems; do cat "$top$path/$file" > "$top$path/$cgroup/$file"; done
  fi
  echo $$ > "$top$path/$cgroup/cgroup.procs"
  echo "umount $top; mount -t $kind cgroup $top" >> remount
done < /proc/self/cgroup
env -i PATH="$PATH" CONTAINERS_REGISTRIES_CONF="$PWD/etc/registries.conf" \
  unshare --cgroup sh -ec '. ./remount; exec "$@"' sh podman --root "$PWD/data" --runroot /run/engine \
  --storage-driver overlay --cgroup-manager cgroupfs --events-backend file --network-config-dir "$PWD/etc" \
  system service --time 0 "unix://$PWD/docker.sock" &
wait $!
)sh";

/// An engine leaves its own cgroups, and when it is killed those of its containers too. False while any is in use.
bool remove_cgroups(const std::string& name) {
  namespace fs = std::filesystem;
  std::vector<fs::path> found;
  std::error_code changed;
  for (fs::recursive_directory_iterator at("/sys/fs/cgroup", changed), end; at != end; at.increment(changed)) {
    const fs::path& path = at->path();
    if (path.native().find(name) != std::string::npos && fs::is_directory(path, changed)) found.push_back(path);
  }
  return !changed &&
         std::all_of(found.rbegin(), found.rend(), [](const fs::path& path) { return ::rmdir(path.c_str()) == 0; });
}

}  // namespace

DockerEngine::DockerEngine(std::vector<std::string> flags) : DockerEngine(dockerd_script, std::move(flags)) {}

DockerEngine::DockerEngine(Podman /*tag*/) : DockerEngine(podman_script, std::vector<std::string>()) {}

DockerEngine::DockerEngine(const char* start_script, std::vector<std::string> flags)
    : own_folder_(std::in_place), folder_(own_folder_->path()) {
  if (::geteuid() != 0) missing("root, to start a private Docker engine");
  flags.insert(flags.begin(), {"unshare", "--net", "--pid", "--mount-proc", "--propagation=slave", "--kill-child", "sh",
                               "-c", std::string(engine_script) + start_script, "sh", folder_, cgroup_});
  daemon_.emplace(std::move(flags), [&] {
    try {
      return request("GET", "/_ping") == "OK";
    } catch (const pd::HttpError&) {
      return false;
    }
  });
  pid_ = daemon_->pid();
  request("POST", std::string("/images/create?fromSrc=-&repo=") + image, image_archive());
}

DockerEngine::DockerEngine(std::filesystem::path folder, pid_t pid) : folder_(std::move(folder)), pid_(pid) {
  for (const pd::Json& container : get("/containers/json?all=true")) {
    // This fails for a container that is already removing itself.
    pd::detail::ignoring_errors(
        [&] { request("DELETE", "/containers/" + container.at("Id").get<std::string>() + "?force=true&v=true"); });
  }
  wait_until([&] { return get("/containers/json?all=true").empty(); });
  const pd::Json volumes = get("/volumes").at("Volumes");
  for (const pd::Json& volume : volumes) request("DELETE", "/volumes/" + volume.at("Name").get<std::string>());
  for (const pd::Json& other : get("/images/json")) {
    if (other.at("RepoTags") == pd::Json::array({image})) continue;
    request("DELETE", "/images/" + other.at("Id").get<std::string>() + "?force=true");
  }
  std::filesystem::remove_all(options().folder);
}

void DockerEngine::share() const { serve_fixture({{"folder", folder_.native()}, {"pid", pid_}}); }

DockerEngine::~DockerEngine() {
  if (!own_folder_) return;
  kill();
  pd::detail::ignoring_errors([&] { wait_until([&] { return remove_cgroups(cgroup_); }); });
}

pd::DockerOptions DockerEngine::options() const {
  return {.image = image,
          .pull = pd::PullPolicy::never,
          .host = "unix://" + socket().native(),
          .folder = folder_ / "sandboxes"};
}

std::string DockerEngine::request(std::string_view method, std::string_view path, std::string_view body) const {
  const pd::detail::HttpClient client("http://docker", {.unix_socket = socket()});
  auto response = client.send({.method = method, .path = path, .body = {body}});
  if (!response.ok()) throw std::runtime_error(std::string(path) + " failed: " + response.body);
  return std::move(response.body);
}

std::size_t DockerEngine::objects() const {
  return get("/containers/json?all=true").size() + get("/volumes")["Volumes"].size();
}

void DockerEngine::in_network(const std::function<void()>& action) const {
  const std::string path = "/proc/" + std::to_string(pid_) + "/ns/net";
  std::async(std::launch::async, [&] {
    const pd::detail::Fd network(::open(path.c_str(), O_RDONLY | O_CLOEXEC));
    pd::detail::os_check(::setns(network.get(), CLONE_NEWNET), "cannot enter the engine's network");
    action();
  }).get();
}

const DockerEngine& docker_engine() {
  static const DockerEngine engine = [] {
    try {
      if (const auto shared = fixture())
        return DockerEngine(shared->at("folder").get<std::string>(), shared->at("pid"));
    } catch (const std::exception& error) {
      std::cerr << "The shared Docker engine is unusable, so this test starts its own: " << error.what() << '\n';
    }
    return DockerEngine();
  }();
  return engine;
}

}  // namespace support

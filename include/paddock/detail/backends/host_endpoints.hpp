#pragma once

#include <algorithm>
#include <cerrno>
#include <cstddef>
#include <cstdint>
#include <exception>
#include <filesystem>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <paddock/backends/limits.hpp>
#include <paddock/detail/platform/endpoint_index.hpp>
#include <paddock/detail/platform/files.hpp>
#include <paddock/detail/platform/mount.hpp>
#include <paddock/detail/platform/small_files.hpp>
#include <paddock/detail/platform/unix_sockets.hpp>
#include <paddock/sandbox/driver.hpp>
#include <paddock/sandbox/error.hpp>
#include <paddock/sandbox/path.hpp>

namespace paddock::detail {

/// A folder of the host that commands see.
struct SharedFolder {
  std::string host{};  ///< Canonical.
  bool writable = false;
  bool walked = true;  ///< Otherwise only the sockets that the kernel lists by their full path are found in it.
};

struct HostEndpoint {
  std::size_t folder = 0;  ///< The index of its SharedFolder.
  std::string path{};      ///< Beneath that.
  EndpointId id{};
  bool is_beneath_mount = false;  ///< Whether another mount in the folder holds it.

  auto operator<=>(const HostEndpoint&) const = default;
};

/// Finds the sockets and FIFOs in shared folders that would lead a command to a process outside its sandbox. A
/// read-only mount does not stop that, so the backend covers each. Thread-safe.
///
/// Commands may create their own in a writable folder, and Linux does not record which process created a file. So each
/// is classified once, when it is first seen.
class HostEndpoints : public std::enable_shared_from_this<HostEndpoints> {
 public:
  /// Lists the sockets that the sandbox's processes have bound. It is seldom called.
  using OwnSockets = std::function<std::vector<BoundSocket>()>;

  /// `granted` are the canonical paths of single files that commands may use.
  HostEndpoints(std::vector<SharedFolder> folders, std::set<std::string> granted)
      : folders_(std::move(folders)), granted_(std::move(granted)) {
    for (const SharedFolder& folder : folders_) {
      index_.add_root(folder.walked ? open_top(folder) : Fd());
    }
  }

  [[nodiscard]] const std::vector<SharedFolder>& folders() const { return folders_; }

  /// Call it before each command. Throws SandboxError if there are too many.
  std::vector<HostEndpoint> find(const OwnSockets& own_sockets) {
    const std::lock_guard lock(mutex_);
    index_.update();
    ProcCache cache{.list_own = own_sockets};
    std::map<Place, EndpointFile> found = index_.all();
    if (!index_.is_complete()) add_listed_sockets(cache, found);
    std::erase_if(found, [&](const auto& entry) { return granted_.contains(host_path(entry.first)); });

    std::map<EndpointId, bool> verdicts;
    for (const auto& [place, file] : found) {
      if (!folders_[place.root].writable) continue;
      const auto known = is_own_.find(file.id);
      verdicts[file.id] = known != is_own_.end() ? known->second : is_usable(cache, place, file);
    }
    is_own_ = std::move(verdicts);

    std::vector<HostEndpoint> endpoints;
    for (const auto& [place, file] : found) {
      if (const auto known = is_own_.find(file.id); known != is_own_.end() && known->second) continue;
      const Fd entry = open(place);
      const bool is_denied = !entry && errno == EACCES;
      if (const auto now = describe_endpoint(entry); !is_denied && (!now || now->id != file.id)) continue;
      const auto top = describe_mounted(open({place.root}));
      endpoints.push_back({place.root, place.path, file.id, top && top->mount != file.mount});
    }
    if (endpoints.size() > limits::host_endpoints) {
      throw SandboxError(concat({"cannot start the command: the mounts and grants hold more than ",
                                 std::to_string(limits::host_endpoints), " sockets and FIFOs of the host, such as '",
                                 printable(host_path({endpoints.back().folder, endpoints.back().path})),
                                 "'. Remove some, or share smaller folders"}));
    }
    return endpoints;
  }

  /// The listener to give a command in place of `listener`, so that the FIFOs which it makes count as its own.
  std::shared_ptr<ProcessListener> track(std::shared_ptr<ProcessListener> listener) {
    if (std::ranges::none_of(folders_, &SharedFolder::writable)) return listener;
    return std::make_shared<Tracker>(shared_from_this(), std::move(listener));
  }

 private:
  using Place = EndpointIndex::Place;

  class Tracker final : public ProcessListener {
   public:
    Tracker(const std::shared_ptr<HostEndpoints>& owner, std::shared_ptr<ProcessListener> inner)
        : owner_(owner), inner_(std::move(inner)) {
      owner->begin_command();
    }
    Tracker(const Tracker&) = delete;
    Tracker& operator=(const Tracker&) = delete;
    ~Tracker() override { end(); }

    void on_output(Stream stream, std::string_view bytes) override { inner_->on_output(stream, bytes); }
    void on_limit(Limit limit) override { inner_->on_limit(limit); }
    void on_exit(int code, bool timed_out) override {
      end();
      inner_->on_exit(code, timed_out);
    }
    void on_failure(std::exception_ptr error) override {
      end();
      inner_->on_failure(std::move(error));
    }

   private:
    void end() {
      if (const auto owner = std::exchange(owner_, {}).lock()) ignoring_errors([&] { owner->end_command(); });
    }

    std::weak_ptr<HostEndpoints> owner_;
    std::shared_ptr<ProcessListener> inner_;
  };

  /// What one search has read from /proc. Each part is read when it is first needed.
  struct ProcCache {
    OwnSockets list_own{};
    std::optional<std::vector<BoundSocket>> own{};
    std::optional<std::vector<BoundSocket>> listed{};                      // in this process's network namespace
    std::optional<std::multimap<EndpointId, std::uint64_t>> open_fifos{};  // the mounts through which each is open
  };

  static Fd open_top(const SharedFolder& folder) { return os::open(folder.host, Open::path | Open::directory); }

  [[nodiscard]] Fd open(const Place& place) const {
    const SharedFolder& folder = folders_[place.root];
    return folder.walked ? index_.open(place)
                         : open_beneath(open_top(folder), place.path.c_str(), Open::path | Open::no_follow);
  }

  [[nodiscard]] std::string host_path(const Place& place) const {
    return join_path(folders_[place.root].host, place.path);
  }

  static const std::vector<BoundSocket>& listed(ProcCache& cache) {
    if (!cache.listed) cache.listed = parse_bound_sockets(os::read_file({open_proc(), "net/unix"}));
    return *cache.listed;
  }

  void add_listed_sockets(ProcCache& cache, std::map<Place, EndpointFile>& found) {
    std::map<std::uint64_t, std::vector<Place>> located;
    for (const BoundSocket& socket : listed(cache)) {
      auto known = located_.extract(socket.inode);
      const auto& places = located[socket.inode] = known ? std::move(known.mapped()) : locate(socket.name);
      for (const Place& place : places) {
        if (const auto file = describe_endpoint(open(place))) found[place] = *file;
      }
    }
    located_ = std::move(located);
  }

  [[nodiscard]] std::vector<Place> locate(const std::string& name) const {
    const std::string real = name.starts_with('/') ? real_path_or_empty(name).native() : "";
    std::vector<Place> places;
    for (std::size_t index = 0; index < folders_.size() && !real.empty(); ++index) {
      const std::string& top = folders_[index].host;
      if (is_within(real, top)) places.push_back({index, std::filesystem::path(real).lexically_relative(top)});
    }
    return places;
  }

  /// Whether commands may use an endpoint that is new in a writable folder.
  bool is_usable(ProcCache& cache, const Place& place, const EndpointFile& file) const {
    if (file.is_fifo) return has_begun_ && is_own_fifo(cache, file);
    // It must stay removable, or no server could start there again.
    const Fd entry = open(place);
    if (const auto now = describe_endpoint(entry); now && now->id == file.id && is_abandoned_socket(entry)) return true;
    return has_begun_ && is_own_socket(cache, base_name(place.path), file);
  }

  /// A relative name starts at the working folder of a process that has the socket.
  static bool is_bound_to(const BoundSocket& socket, const EndpointFile& file) {
    const auto leads_there = [&](const Fd& from, const std::string& path) {
      const auto there = describe_endpoint(from, path.c_str());
      return there && there->id == file.id;
    };
    if (socket.name.starts_with('/')) return leads_there(open_root(), socket.name);
    const std::string link = concat({"socket:[", std::to_string(socket.inode), "]"});
    bool found = false;
    for_each_open_file(open_proc(), [&](const Fd& descriptors, const char* /*number*/, std::string_view target) {
      found = found || (target == link && leads_there(descriptors, "../cwd/" + socket.name));
    });
    return found;
  }

  /// A command could bind the same name elsewhere, so a matching socket of the host takes precedence.
  static bool is_own_socket(ProcCache& cache, std::string_view name, const EndpointFile& file) {
    if (!cache.own) cache.own = cache.list_own();
    // Some servers bind a longer, temporary name, and then rename the file.
    const auto fits = [&](const BoundSocket& socket) {
      const std::string_view bound = base_name(socket.name);
      return bound == name || bound.starts_with(concat({name, "."})) || bound.starts_with(concat({".", name}));
    };
    const auto belongs_to_host = [&](const BoundSocket& socket) {
      if (!fits(socket) || std::ranges::count(*cache.own, socket.inode, &BoundSocket::inode) != 0) return false;
      return is_bound_to(socket, file);
    };
    return std::ranges::any_of(*cache.own, fits) && std::ranges::none_of(listed(cache), belongs_to_host);
  }

  /// A process of the host reaches the FIFO through the same mount as this one, and a command through another.
  bool is_own_fifo(ProcCache& cache, const EndpointFile& file) const {
    if (!cache.open_fifos) cache.open_fifos = find_open_fifos();
    const auto [first, last] = cache.open_fifos->equal_range(file.id);
    if (std::any_of(first, last, [&](const auto& opened) { return opened.second == file.mount; })) return false;
    return running_ > 0 || first != last;
  }

  [[nodiscard]] std::multimap<EndpointId, std::uint64_t> find_open_fifos() const {
    std::set<std::string, std::less<>> names;
    for (const auto& [place, file] : index_.all()) {
      if (file.is_fifo) names.emplace(base_name(place.path));
    }
    std::multimap<EndpointId, std::uint64_t> opened;
    for_each_open_file(open_proc(), [&](const Fd& descriptors, const char* number, std::string_view target) {
      // Examining any other file could wait for a server.
      if (!names.contains(base_name(target))) return;
      if (const auto file = describe_endpoint(descriptors, number, 0)) opened.emplace(file->id, file->mount);
    });
    return opened;
  }

  void begin_command() {
    const std::lock_guard lock(mutex_);
    has_begun_ = true;
    ++running_;
  }

  void end_command() {
    const std::lock_guard lock(mutex_);
    ignoring_errors([&] {
      index_.update();
      ProcCache cache;
      for (const auto& [place, file] : index_.all()) {
        if (!file.is_fifo || !folders_[place.root].writable || is_own_.contains(file.id)) continue;
        is_own_[file.id] = is_own_fifo(cache, file);
      }
    });
    --running_;
  }

  const std::vector<SharedFolder> folders_;
  const std::set<std::string> granted_;

  std::mutex mutex_;
  EndpointIndex index_{limits::endpoint_folders};
  std::map<EndpointId, bool> is_own_;                    // for those in writable folders
  std::map<std::uint64_t, std::vector<Place>> located_;  // where the sockets that the kernel lists are, by their inodes
  bool has_begun_ = false;
  std::size_t running_ = 0;
};

}  // namespace paddock::detail

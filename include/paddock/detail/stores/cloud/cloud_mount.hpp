#pragma once

#include <algorithm>
#include <chrono>
#include <map>
#include <memory>
#include <set>
#include <string>

#include <paddock/core/json.hpp>
#include <paddock/detail/platform/files.hpp>
#include <paddock/detail/platform/this_process.hpp>
#include <paddock/detail/sandbox/cloud_storage.hpp>
#include <paddock/detail/stores/cloud/rclone.hpp>
#include <paddock/net/http.hpp>
#include <paddock/sandbox/manifest_spec.hpp>

namespace paddock::detail::cloud {

struct FlushLimits {
  Duration max_time = limits::mount_flush_time;
  Duration queue_time = limits::mount_queue_time;  ///< How long rclone may take to queue a file that is closed.
};

/// Runs `rclone mount`. Written files stay in rclone's cache on this machine until they are closed and uploaded.
class Mount final : public CloudLink {
 public:
  Mount(WorkFolder folder, Rclone rclone, bool writable, const std::stop_token& stop, FlushLimits bounds = {})
      : folder_(std::move(folder)),
        rclone_(std::move(rclone)),
        bounds_(bounds),
        control_("http://rclone",
                 {.timeout = std::chrono::minutes(1), .unix_socket = folder_.lock().proc_path() + "/rc"}) {
    require_fuse();
    // A mount starts even with wrong credentials and fails only when it is read, so they are checked first.
    rclone_.run("mount", {"lsf", rclone_.target()}, stop);
    const std::set<std::string> earlier = unsent();
    start(writable, stop);
    if (!earlier.empty()) adopt_cache(earlier.begin()->substr(0, earlier.begin()->find('/')), stop);
  }

  [[nodiscard]] std::filesystem::path host() const override { return folder_.path() / "mount"; }

  void begin(SessionDriver& sandbox, const std::stop_token& /*stop*/) override {
    folder_.set_owner(sandbox.identity().id);
  }

  // The kernel tells rclone that a file was closed with a short delay. Until then, the file looks as if it were open.
  void flush(SessionDriver& /*sandbox*/, Commands commands, const std::stop_token& stop) override {
    using Clock = std::chrono::steady_clock;
    std::set<std::string> awaited = unsent();
    const bool stopped = commands == Commands::stopped;
    const Duration while_running(std::ranges::includes(still_open_, awaited) ? 100 : 2000);
    const Duration time_limit = stopped ? bounds_.queue_time : while_running;
    const auto began = Clock::now();
    auto last_busy = began;
    std::map<std::int64_t, std::int64_t> earlier_tries;  // By the id of each awaited upload.
    if (!process_->wait(0)) process_->take_log();
    for (Duration pause(10); !awaited.empty(); pause = std::min(2 * pause, Duration(200))) {
      if (process_->wait(0)) fail_upload("rclone has ended", awaited.size());
      if (Clock::now() - began > bounds_.max_time) fail_upload("it takes too long", awaited.size());
      const bool admits = stopped || Clock::now() - began <= time_limit;
      if (expedite_uploads(earlier_tries, admits, awaited.size())) {
        last_busy = Clock::now();
      } else if (stopped && Clock::now() - last_busy > time_limit) {
        fail_upload("rclone has not queued them", awaited.size());
      } else if (!admits) {
        break;
      }
      sleep_or_throw(pause, stop);
      std::erase_if(awaited, [now = unsent()](const std::string& file) { return !now.contains(file); });
    }
    still_open_ = std::move(awaited);
  }

 private:
  void require_fuse() const {
    const auto no_fuse_error = [&](std::string_view reason) {
      return CloudError(CloudError::Kind::no_fuse, concat({"cannot mount ", rclone_.quoted_url(), ": ", reason,
                                                           ". Use cloud_copy, which needs no FUSE"}));
    };
    if (!os::open("/dev/fuse", Open::read_write)) {
      throw no_fuse_error("/dev/fuse cannot be opened: " + std::generic_category().message(errno));
    }
    if (std::ranges::none_of(program_candidates("fusermount3", ascii::variable("PATH")),
                             [](const std::string& file) { return os::can_execute(file); })) {
      throw no_fuse_error("fusermount3, of the package fuse3, is not on the PATH");
    }
  }

  static bool can_allow_other() {
    return os::user_id() == 0 || ascii::contains("\n" + os::read_file("/etc/fuse.conf"), "\nuser_allow_other");
  }

  [[nodiscard]] bool is_mounted() const {
    const auto inner = os::status(host());
    const auto outer = os::status(folder_.lock());
    return inner && outer && inner->device != outer->device;
  }

  void start(bool writable, const std::stop_token& stop) {
    std::filesystem::create_directory(host());
    std::filesystem::remove(folder_.path() / "rc");
    std::vector<std::string> arguments{
        "mount", rclone_.target(), host(), "--devname=paddock", "--dir-cache-time=1m", "--use-server-modtime"};
    // Commands may be any user. The work folder keeps this machine's other users out.
    arguments.emplace_back("--umask=0");
    if (can_allow_other()) arguments.emplace_back("--allow-other");
    if (writable) {
      arguments.insert(arguments.end(), {"--vfs-cache-mode=writes", "--vfs-write-back=200ms", "--vfs-cache-max-age=1m",
                                         "--rc", "--rc-addr=unix://rc"});
    } else {
      arguments.emplace_back("--read-only");
    }
    process_ = rclone_.start(arguments);
    while (!is_mounted()) {
      throw_if_stopped(stop);
      if (process_->wait(10)) throw rclone_.failure("mount", *process_);
    }
    if (writable) (void)query_rclone("queue");
  }

  /// rclone uploads the files that it finds in its cache, but the cache's name depends on the credentials. This renames
  /// the cache if they have been renewed.
  void adopt_cache(const std::string& earlier_name, const std::stop_token& stop) {
    const std::string remote(string_member(query_rclone("stats"), "fs"));
    const std::string name = remote.substr(0, remote.find(':'));
    if (name == earlier_name || name.empty()) return;
    process_.reset();
    for (const char* part : {"cache/vfs", "cache/vfsMeta"}) {
      std::filesystem::remove_all(folder_.path() / part / name);
      std::filesystem::rename(folder_.path() / part / earlier_name, folder_.path() / part / name);
    }
    start(true, stop);
  }

  [[nodiscard]] std::set<std::string> unsent() const {
    const auto files = unsent_in(folder_.path());
    return {files.begin(), files.end()};
  }

  [[nodiscard]] Json query_rclone(const std::string& topic) const {
    const HttpResponse response = control_.send({.path = "/vfs/" + topic, .repeatable = true});
    if (response.ok()) return parse_json(response.body);
    throw CloudError(CloudError::Kind::other, concat({"rclone refuses to report its ", topic}));
  }

  /// Makes rclone start the awaited uploads now, and throws if one keeps failing. Returns whether any is unfinished.
  bool expedite_uploads(std::map<std::int64_t, std::int64_t>& earlier_tries, bool admits_more, std::size_t files) try {
    constexpr std::int64_t attempts = 2;
    bool busy = false;
    const Json answer = query_rclone("queue");
    for (const Json& upload : member(answer, "queue")) {
      const auto id = upload.value("id", std::int64_t{0});
      const auto tries = upload.value("tries", std::int64_t{0});
      if (admits_more) earlier_tries.emplace(id, tries);
      if (!earlier_tries.contains(id)) continue;
      busy = true;
      if (upload.value("uploading", false)) continue;
      if (tries - earlier_tries[id] >= attempts) fail_upload("the upload keeps failing", files);
      if (upload.value("expiry", 0.0) < 1) continue;  // After earlier failures, rclone would wait for minutes.
      control_.send({.path = concat({"/vfs/queue-set-expiry?expiry=0&id=", std::to_string(id)}), .repeatable = true});
    }
    return busy;
  } catch (const HttpError& error) {
    fail_upload(error.what(), files);
  }

  [[noreturn]] void fail_upload(std::string_view reason, std::size_t files) const {
    throw CloudError(CloudError::Kind::upload,
                     concat({"cannot upload ", std::to_string(files), files == 1 ? " file to " : " files to ",
                             rclone_.quoted_url(), ": ", reason, " (", rclone_.log_tail(*process_),
                             "). The data is kept in '", printable((folder_.path() / "cache/vfs").native()), "'"}));
  }

  WorkFolder folder_;
  Rclone rclone_;
  FlushLimits bounds_;
  HttpClient control_;
  std::unique_ptr<RcloneProcess> process_;
  std::set<std::string> still_open_;  // The files that were still open at the last flush.
};

}  // namespace paddock::detail::cloud

#pragma once

#include <algorithm>
#include <cstdint>
#include <filesystem>
#include <memory>
#include <mutex>
#include <optional>
#include <set>
#include <string>
#include <utility>
#include <variant>
#include <vector>

#include <paddock/detail/store/partial_tree.hpp>
#include <paddock/detail/workspace/cache/kept_tree.hpp>
#include <paddock/detail/workspace/overlay/base_writer.hpp>
#include <paddock/detail/workspace/overlay/workspace_overlay.hpp>
#include <paddock/detail/workspace/restore_workspace.hpp>

namespace paddock::detail::overlays {

/// The base of a session's latest fork. It lasts until the session closes, so that the next fork finds it.
struct BaseOfForks {
  static constexpr bool outlives_stop = true;

  std::mutex mutex;
  std::shared_ptr<BaseHold> base;
};

struct OpenRequest {
  const AnySandboxClient& client;
  const ManifestSpec& manifest;
  Repository& repository;
  const SnapshotRecord& wanted;
  std::string baseline{};  ///< The snapshot that `wanted` has grown from, if that is known.
  std::optional<WorkspaceCache> cache{};
  const Session* parent = nullptr;
  bool may_write_base = true;
  TransferOptions options{};
};

/// Makes a sandbox whose workspace is an overlay on a base, and writes only what the snapshot has beyond that.
class Opener {
 public:
  /// Returns a sandbox that has its files but no baseline yet, or nothing if they have to be copied.
  static std::optional<Session> open(const OpenRequest& request) {
    if (!is_worth_trying(request)) return std::nullopt;
    try {
      return Opener(request).run();
    } catch (const StoreError&) {
      return std::nullopt;  // if the overlay is not the cause of these, the copy meets it too
    } catch (const SandboxError&) {
      return std::nullopt;
    }
  }

 private:
  static bool is_worth_trying(const OpenRequest& request) {
    const auto rules_out = [](const Entry& entry) {
      const auto* mount = std::get_if<source::Mount>(&entry.source);
      return mount != nullptr && (entry.path == "." || mount->cloud);
    };
    const bool is_large = request.wanted.files >= least_files || request.wanted.bytes >= least_bytes;
    const bool is_local = request.client.name() == "isolated" || request.client.name() == "unix-local";
    return is_large && is_local && (request.parent != nullptr || request.cache) && may_mount() &&
           std::ranges::none_of(request.manifest.checked().entries, rules_out);
  }

  explicit Opener(const OpenRequest& request) : request_(request) {
    std::string identity = concat({request.client.name(), cache_key_for("", manifest_).value_or("")});
    for (const std::string& path : left_out_) identity += concat({{"\0", 1}, path});
    key_ = "base" + sha256(identity).hex().substr(0, 24);
    // Commands can copy a revealed file to any path, so nothing of such a workspace goes into a cache.
    if (!request.cache || !manifest_.revealed.empty()) return;
    check_cache_is_hidden(*request.cache, manifest_);
    cache_.emplace(*request.cache);
  }

  std::optional<Session> run() {
    if (auto session = open_on_known_base()) return session;
    if (!request_.may_write_base || (!cache_ && request_.parent == nullptr)) return std::nullopt;
    const auto baseline = nearby_baseline();
    const bool may_cache = cache_ && (baseline || !may_hold_ephemeral_content());
    const auto plan = may_cache || request_.parent != nullptr ? plan_base(may_cache) : std::nullopt;
    if (!plan) return std::nullopt;
    // Of the forks that begin at once, one writes the base, and the others wait for it.
    const Fd folder = os::open(plan->sandboxes, Open::directory);
    if (!os::wait_for_lock([&] { return os::try_lock(folder); }, Duration(10), request_.options.stop)) return {};
    const CacheFolder::Claim turn(plan->sandboxes, os::duplicate(folder.get()));
    if (auto session = open_on_known_base()) return session;
    return open_on(write(*plan, baseline.value_or(request_.wanted.root)));
  }

  std::optional<Session> open_on_known_base() {
    if (request_.parent != nullptr) {
      const auto held = request_.parent->local<BaseOfForks>();
      std::unique_lock lock(held->mutex);
      const auto latest = held->base;
      lock.unlock();
      if (auto session = open_on(latest)) return session;
      const auto own = overlay_of(request_.parent->driver());
      if (auto session = own ? open_on(own->base()) : std::nullopt) return session;
    }
    for (const CacheFolder::Item& item : cache_ ? cache_->items() : std::vector<CacheFolder::Item>()) {
      if (item.key != key_) continue;
      if (auto session = open_on(BaseHold::take(item.path))) return session;
      if (auto claimed = damaged_.contains(item.path) ? CacheFolder::claim(item) : std::nullopt)
        remove_in_background(claimed->withdraw());
    }
    return std::nullopt;
  }

  /// Returns nothing if the base is null, or is of no use.
  std::optional<Session> open_on(const std::shared_ptr<BaseHold>& base) {
    if (!base || !tried_.insert(base->path()).second) return std::nullopt;
    damaged_.insert(base->path());
    // A power cut may have kept the files' stamps but not their content.
    const auto record = base->record();
    if (!record || record->boot != boot_id() || !base->is_intact()) return std::nullopt;
    damaged_.erase(base->path());
    if (record->key != key_) return std::nullopt;

    const Difference difference = difference_from(record->root, base_pages_or(reader_.contents, *base));
    // Another base pays off once the differences of all this one's users add up to half of a copy.
    const std::uint64_t share = std::max(least_share, 2 * count_users(base->handle()));
    if (!is_within_share(difference, share, record->omitted_bytes)) return std::nullopt;

    ManifestSpec seeded = manifest_;
    seeded.seed = {base->path(), WorkspaceSeed::Use::overlay};
    Session session = Session::create(request_.client, seeded, request_.options.stop);
    const auto mounted = overlay_of(session.driver());
    if (!mounted) return std::nullopt;
    os::set_mtime(base->handle(), wall_clock_ns());  // a cache evicts what was used longest ago
    if (request_.parent != nullptr) {
      std::shared_ptr<BaseHold> latest = mounted->base();
      const auto held = request_.parent->local<BaseOfForks>();
      const std::lock_guard lock(held->mutex);
      held->base.swap(latest);
    }
    fill(session, difference);
    return session;
  }

  [[nodiscard]] Difference difference_from(const Listing& root, const Contents& pages) const {
    Difference difference = load_differences(root, request_.wanted.root, pages, Times::compared);
    prune(difference.first.entries, left_out_);
    prune(difference.second.entries, left_out_);
    return difference;
  }

  [[nodiscard]] std::uint64_t whole_cost() const { return request_.wanted.files * entry_cost + request_.wanted.bytes; }

  [[nodiscard]] bool is_within_share(const Difference& difference, std::uint64_t share, std::uint64_t excused) const {
    return cost_of(difference) <= small_cost + excused + whole_cost() / share;
  }

  void fill(const Session& session, const Difference& difference) const {
    LockedWorkspace workspace(session);
    const RollBackPlan plan = plan_roll_back(difference.first.entries, difference.second.entries, mounts_);
    for (const std::string& path : plan.removals) session.driver().remove(path, true);
    copy_left_out_entries(workspace, request_.options);
    restore_tree(destination_in(session), plan.writes, reader_.contents, request_.options);

    Tree disturbed;  // the folders above mounts and ephemeral entries
    for (const std::string& path : left_out_) {
      for (auto folder = parent_path(path); folder != "."; folder = parent_path(folder)) {
        const TreeEntry* entry = left_out_.hold(folder) ? nullptr : difference.second.source->find(folder);
        if (entry != nullptr && entry->is_folder()) disturbed.push_back(*entry);
      }
    }
    if (!disturbed.empty()) restore_tree(destination_in(session), disturbed, reader_.contents, {});

    const Subtrees stubs = Subtrees(request_.wanted.withheld).add(workspace.notes().withheld);
    keep_stubs_out_of_commits(session, std::vector<std::string>(stubs.begin(), stubs.end()));
    if (request_.cache) use_cache(workspace, *request_.cache);
  }

  /// Learns from an empty sandbox where the backend has its folder, and whether overlays work there.
  [[nodiscard]] std::optional<BasePlan> plan_base(bool may_cache) const {
    const Session probe = Session::create(request_.client, ManifestSpec(), request_.options.stop);
    const auto* files = dynamic_cast<WatchableFiles*>(&probe.driver());
    const auto device = device_of_own_workspace(probe);
    const std::filesystem::path& own = probe.driver().identity().private_folder;
    if (files == nullptr || !device || !works_in(os::open(own, Open::directory))) return std::nullopt;
    const bool is_for_cache =
        may_cache && cache_->device() == device && request_.cache->max_trees > 0 && whole_cost() <= cache_->max_bytes();
    if (!is_for_cache && request_.parent == nullptr) return std::nullopt;
    return BasePlan{own.parent_path().parent_path(), files->owner_of_files(), key_, left_out_, is_for_cache};
  }

  /// Commands can copy an ephemeral file to any path.
  [[nodiscard]] bool may_hold_ephemeral_content() const {
    Subtrees others = mounts_;
    for (const std::string& path : manifest_.policy.denied) others.add(path);
    return !std::ranges::all_of(request_.wanted.absent, [&](const std::string& path) { return others.hold(path); });
  }

  /// A baseline makes the best base: it holds nothing of any one run, and is as close to this snapshot's siblings.
  [[nodiscard]] std::optional<Listing> nearby_baseline() const {
    std::optional<Listing> root;
    if (request_.baseline.empty()) return root;
    ignoring_errors([&] {  // a parent's baseline may be in another store
      Listing first = request_.repository.load(request_.baseline).root;
      if (is_within_share(difference_from(first, reader_.contents), baseline_share, 0)) root = std::move(first);
    });
    return root;
  }

  [[nodiscard]] std::shared_ptr<BaseHold> write(const BasePlan& plan, const Listing& content) const {
    auto base = write_base(plan, content, reader_.contents, request_.options);
    // The move fails between two mounts of one disk.
    auto cached = plan.is_for_cache ? BaseHold::take(cache_->add(base->path(), key_, whole_cost())) : nullptr;
    if (!cached) return base;
    cached->vouch();
    return cached;
  }

  static Subtrees mounts_in(const ManifestSpec& manifest) {
    Subtrees mounts;
    for (const Entry& entry : manifest.entries) {
      if (std::holds_alternative<source::Mount>(entry.source)) mounts.add(entry.path);
    }
    return mounts;
  }

  // A smaller tree is copied in about the time that a sandbox takes to start.
  static constexpr std::uint64_t least_files = 500;
  static constexpr std::uint64_t least_bytes = 8 * limits::mib;
  static constexpr std::uint64_t small_cost = 64 * entry_cost;  // a difference of this size never needs a new base
  static constexpr std::uint64_t least_share = 25;
  static constexpr std::uint64_t baseline_share = 400;  // which lets 200 forks share it

  const OpenRequest& request_;
  const ManifestSpec manifest_ = request_.manifest.checked();
  const Subtrees left_out_ = left_out_by(manifest_);
  const Subtrees mounts_ = mounts_in(manifest_);
  const SnapshotReader reader_{request_.repository, request_.options.stop};
  std::string key_;
  std::optional<CacheFolder> cache_;
  std::set<std::filesystem::path> tried_;
  std::set<std::filesystem::path> damaged_;
};

}  // namespace paddock::detail::overlays

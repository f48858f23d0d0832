#pragma once

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstdint>
#include <filesystem>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

#include <paddock/core/text.hpp>
#include <paddock/detail/backends/isolated/bubblewrap.hpp>
#include <paddock/detail/io/crypto.hpp>
#include <paddock/detail/platform/files.hpp>
#include <paddock/detail/platform/mount.hpp>
#include <paddock/detail/sandbox/sandbox_folders.hpp>
#include <paddock/sandbox/path.hpp>
#include <paddock/sandbox/toolchain_spec.hpp>

namespace paddock::detail {

/// The host path that commands read through `shown`, or null.
inline const std::filesystem::path* host_of(const ToolchainPath& shown) {
  if (const auto* cache = std::get_if<toolchain::Cache>(&shown.source)) return &cache->host;
  const auto* read_only = std::get_if<toolchain::ReadOnly>(&shown.source);
  return read_only != nullptr ? &read_only->host : nullptr;
}

/// Puts toolchains into a new sandbox. What the host no longer has is left out, so that a saved run still resumes.
/// Failures are std::system_errors.
class ToolchainMounts {
 public:
  /// `store` is a host folder for what commands write. `online` is whether they can download anything.
  ToolchainMounts(std::span<const ToolchainPath> paths, const std::string& home, std::filesystem::path store,
                  bool online)
      : store_path_(std::move(store)), online_(online) {
    for (const ToolchainPath& shown : paths) {
      std::string at = (home / shown.path).lexically_normal();
      const auto holds_it = [&](std::string_view own) { return is_within(at, own); };
      constexpr std::array<std::string_view, 4> own{sandbox_workspace, "/proc", "/dev", "/.paddock"};
      if (std::ranges::none_of(own, holds_it) && !is_within(home, at)) items_.push_back({&shown, std::move(at)});
    }
    std::ranges::sort(items_, {}, &Item::at);
  }

  /// Call it in a mount namespace that shows the host.
  void clone() {
    if (items_.empty()) return;
    std::filesystem::create_directory(store_path_);
    store_ = clone_mount(open(store_path_), true);
    const Fd root = open("/");
    for (Item& item : items_) {
      const auto* host = host_of(*item.shown);
      const Fd source = host != nullptr ? open_beneath(root, host->relative_path().c_str(), Open::path) : Fd();
      item.mount = source ? clone_mount(source, false) : Fd();
    }
  }

  /// Under root, commands are another user, who must be able to read each as its owner would.
  void map_owners(std::uint32_t host_user) const {
    for (const Item& item : items_) {
      const auto owner = os::status(item.mount);
      if (!owner || owner->user == host_user) continue;
      map_mount_owner(item.mount, owner->user, owner->group, host_user);
    }
  }

  /// Call it in the sandbox, once that has its home folder.
  void attach() const {
    if (items_.empty()) return;
    attach_mount(store_, open(denied_folder));
    for (const Item& item : items_) {
      std::visit([&](const auto& source) { place(item, source); }, item.shown->source);
    }
    os_require(unmount(denied_folder), "cannot hide the toolchains' store");
  }

 private:
  struct Item {
    const ToolchainPath* shown = nullptr;
    std::string at{};
    Fd mount{};
  };

  static Fd open(const std::filesystem::path& path) {
    return os_check(os::open(path, Open::path), "cannot open a toolchain's folder");
  }

  static void give_to_commands(const Fd& folder, const char* name) {
    os_require(os::set_link_owner({folder, name}, sandbox_user, sandbox_user), "cannot chown");
  }

  /// Creates the missing folders of `path`. It follows no symlink, since commands own some of the folders, and returns
  /// an empty Fd if it meets one.
  static Fd make_folders(std::string_view path) {
    Fd folder = open("/");
    for (auto next = pop_name(path); folder && !next.empty(); next = pop_name(path)) {
      const std::string name(next);
      if (os::make_folder({folder, name}, 0755)) give_to_commands(folder, name.c_str());
      folder = open_beneath(folder, name.c_str(), Open::path | Open::directory);
    }
    return folder;
  }

  /// Does nothing if the name is taken.
  static void make_file(const Fd& folder, const std::string& name, std::string_view content) {
    const Fd file = os::open({folder, name}, Open::write | Open::create | Open::exclusive, 0644);
    if (!file) return;
    os_require(write_all(file, content), "cannot write a toolchain's file");
    give_to_commands(folder, name.c_str());
  }

  static void mount_folder(const Fd& mount, std::string_view at) {
    if (const Fd point = make_folders(at)) attach_mount(mount, point);
  }

  /// Does nothing unless a file is there.
  static void mount_file(const Fd& mount, const std::string& at) {
    const Fd point = open_beneath(open("/"), at.c_str() + 1, Open::path);
    if (const auto status = os::status(point); status && status->is_file()) attach_mount(mount, point);
  }

  /// A folder of the store that belongs to one item.
  static std::string stored(const Item& item, std::string_view name) {
    Sha256 key;
    key.update(item.at);
    std::string path = concat({denied_folder, "/", key.finish().hex().substr(0, 16), "/", name});
    os_check(make_folders(path).get(), "cannot make a toolchain's folder");
    return path;
  }

  static void place(const Item& item, const toolchain::ReadOnly& /*source*/) {
    const auto status = os::status(item.mount);
    if (!status) return;
    if (status->is_folder()) return mount_folder(item.mount, item.at);
    make_file(make_folders(parent_path(item.at)), std::string(base_name(item.at)), "");
    mount_file(item.mount, item.at);
  }

  static void place(const Item& item, const toolchain::Scratch& /*source*/) {
    mount_folder(clone_mount(open(stored(item, "scratch")), true), item.at);
  }

  static void place(const Item& item, const toolchain::Link& link) {
    const Fd folder = make_folders(parent_path(item.at));
    const bool made = os::make_symlink(link.target.c_str(), {folder, std::string(base_name(item.at))});
    os_require(made || !folder || errno == EEXIST || errno == EROFS, "cannot make a toolchain's link");
  }

  static void place(const Item& item, const toolchain::Text& text) {
    if (item.shown->path.is_relative()) {
      return make_file(make_folders(parent_path(item.at)), std::string(base_name(item.at)), text.content);
    }
    const std::string folder = stored(item, ".");
    make_file(open(folder), "text", text.content);
    mount_file(clone_mount(open(folder + "/text"), false), item.at);
  }

  /// An overlay lets a tool take locks and add downloads. Without one, a sandbox that can download gets an empty folder
  /// to write to, and any other gets the cache to read.
  void place(const Item& item, const toolchain::Cache& cache) const {
    if (!item.mount) return;
    const std::string lower = stored(item, "lower");
    attach_mount(item.mount, open(lower));
    // Without `volatile`, closing the sandbox would sync the whole disk. With it, a work folder serves only once.
    remove_tree(open(stored(item, ".")), "work");
    const std::string options = concat({"userxattr,volatile,lowerdir=", lower, ",upperdir=", stored(item, "upper"),
                                        ",workdir=", stored(item, "work")});
    const std::string merged = stored(item, "merged");
    if (mount_overlay(merged.c_str(), options.c_str())) {
      mount_folder(clone_mount(open(merged), true), item.at);
    } else if (online_ && cache.holds_downloads) {
      place(item, toolchain::Scratch{});
    } else {
      mount_folder(clone_mount(open(lower), false), item.at);
    }
  }

  const std::filesystem::path store_path_;
  const bool online_;
  std::vector<Item> items_;  // outer ones first
  Fd store_;
};

}  // namespace paddock::detail

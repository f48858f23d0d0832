#pragma once

#include <array>
#include <chrono>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <paddock/detail/backends/docker/container.hpp>
#include <paddock/detail/core/encoding.hpp>

// What sandboxes leave in an engine. A sandbox is open while its `files` container exists, and kept while it has a
// `kept` volume, which is empty.
namespace paddock::detail::docker {

inline constexpr const char* files_role = "files";
inline constexpr const char* kept_role = "kept";
inline constexpr std::array<const char*, 2> volume_roles{"workspace", "private"};

inline bool is_id(std::string_view id) { return id.size() == 24 && is_lower_hex(id); }

/// Returns the format of a kept sandbox, or nothing if it is not kept.
inline std::optional<std::string> kept_format(const Engine& engine, const std::string& sandbox) {
  const auto response = engine.send("GET", "/volumes/" + Part{sandbox, kept_role}.name());
  if (response.status == not_found) return std::nullopt;
  return std::string(string_member(member(engine.expect(response, "look for a volume"), "Labels"), format_label));
}

/// Podman drops the labels of a volume that it makes for a container's mount.
inline void create_volume(const Engine& engine, const Part& volume, std::string_view action) {
  engine.expect(engine.send("POST", "/volumes/create", {{"Name", volume.name()}, {"Labels", volume.labels()}}), action);
}

/// A volume that a container uses is not removed.
inline void remove_volume(const Engine& engine, const Part& volume) {
  const auto response = engine.send("DELETE", "/volumes/" + volume.name());
  if (response.status != not_found && response.status != conflict) engine.expect(response, "remove a volume");
}

inline void remove_volumes(const Engine& engine, const std::string& sandbox) {
  for (const char* role : volume_roles) remove_volume(engine, {sandbox, role});
}

struct ListedPart {
  Part part;
  std::string id{};
  bool abandoned = false;  ///< Whether it is a container that is neither running nor about to start.
};

/// Identifies a volume that Podman created without labels, by its name. The result is empty for any other volume.
inline Part unlabelled_volume(std::string_view name) {
  std::string_view rest = name;
  ascii::take_until(rest, "-");
  const std::string sandbox(ascii::take_until(rest, "-"));
  for (const char* role : volume_roles) {
    if (Part part{sandbox, role}; part.name() == name) return part;
  }
  return {};
}

/// The containers or the volumes of all sandboxes.
inline std::vector<ListedPart> list_parts(const Engine& engine, bool containers) {
  using namespace std::chrono;
  const std::string path =
      containers ? concat({"/containers/json?all=true&filters=%7B%22label%22%3A%5B%22", sandbox_label, "%22%5D%7D"})
                 : "/volumes?filters=%7B%22name%22%3A%5B%22paddock-%22%5D%7D";
  const Json answer = engine.expect(engine.send("GET", path), "list what it holds");
  std::vector<ListedPart> parts;
  for (const Json& item : containers ? answer : member(answer, "Volumes")) {
    const Json& labels = member(item, "Labels");
    const std::string_view state = string_member(item, "State");
    const bool is_new = system_clock::now() < sys_seconds(seconds(number_member(item, "Created"))) + hours(1);
    Part part{std::string(string_member(labels, sandbox_label)), std::string(string_member(labels, role_label))};
    if (!containers && part.sandbox.empty()) part = unlabelled_volume(string_member(item, "Name"));
    if (!is_id(part.sandbox)) continue;
    parts.push_back({std::move(part), std::string(string_member(item, "Id")),
                     state == "created" ? !is_new : state != "running" && state != "paused"});
  }
  return parts;
}

/// Removes what dead processes left, except the files of kept sandboxes. The engine is queried in an order that
/// spares a sandbox that is opened or persisted meanwhile.
inline std::size_t sweep(const Engine& engine) {
  std::set<std::string> orphans;
  for (auto& volume : list_parts(engine, false)) orphans.insert(std::move(volume.part.sandbox));
  const auto containers = list_parts(engine, true);
  for (const auto& container : containers) {
    if (container.part.role == files_role && !container.abandoned) orphans.erase(container.part.sandbox);
  }
  for (const auto& container : containers) {
    if (orphans.contains(container.part.sandbox)) remove_container(engine, container.id);
  }
  std::erase_if(orphans, [&](const std::string& sandbox) { return kept_format(engine, sandbox).has_value(); });
  for (const auto& sandbox : orphans) remove_volumes(engine, sandbox);
  return orphans.size();
}

/// Makes one sandbox's volumes, and removes them when it is destroyed, unless they are kept.
class Volumes {
 public:
  Volumes(std::shared_ptr<const Engine> engine, std::string sandbox, bool kept)
      : Volumes(std::move(engine), Part{std::move(sandbox), kept_role}, kept) {
    if (kept) return;
    // The other constructor has finished, so the destructor cleans up if this throws.
    for (const char* role : volume_roles) create_volume(*engine_, {marker_.sandbox, role}, "create a volume");
  }
  Volumes(const Volumes&) = delete;
  Volumes& operator=(const Volumes&) = delete;

  /// A volume that cannot be removed is left for a later sweep.
  ~Volumes() {
    if (!kept_) ignoring_errors([&] { remove_volumes(*engine_, marker_.sandbox); });
  }

  void keep(bool kept) {
    if (kept == kept_) return;
    kept ? create_volume(*engine_, marker_, "keep a sandbox") : remove_volume(*engine_, marker_);
    kept_ = kept;
  }

 private:
  Volumes(std::shared_ptr<const Engine> engine, Part marker, bool kept)
      : engine_(std::move(engine)), marker_(std::move(marker)), kept_(kept) {}

  std::shared_ptr<const Engine> engine_;
  Part marker_;
  bool kept_;
};

}  // namespace paddock::detail::docker

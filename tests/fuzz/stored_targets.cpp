// Readers of what is stored. A checksum stops accidents only, so each input is given a right one.

#include <algorithm>

#include <paddock/detail/engine/saved.hpp>
#include <paddock/detail/store/objects.hpp>
#include <paddock/detail/store/record_format.hpp>
#include <paddock/detail/store/tree_loader.hpp>
#include <paddock/models/scripted.hpp>
#include <paddock/run/runner.hpp>

#include "fuzz/targets.hpp"

namespace fuzz {
namespace stored {

namespace pd = paddock;
namespace detail = pd::detail;

struct Order {
  std::string id;
};

auto team() {
  const auto answer = [](const Order& order) { return order.id; };
  return pd::Team{
      pd::agent<"front">({}, pd::tool<"look">("Look", answer),
                         pd::tool<"refund">("Refund", answer, {.needs_approval = true}), pd::handoff<"back">),
      pd::agent<"back">({})};
}

/// The `run` member of a saved state. What loads must save, load again and resume.
bool check_run_state(std::string_view bytes) {
  pd::RunState state;
  try {
    const std::string body = detail::dump_json(detail::parse_json(bytes));
    state = pd::RunState::from_json(detail::concat(
        {R"({"format":"paddock.run","version":1,"sha256":")", detail::sha256(body).hex(), R"(","run":)", body, "}"}));
  } catch (const pd::JsonError&) {
    return false;
  } catch (const pd::UnreadableRunError&) {
    return false;
  }
  const std::string saved = state.to_json();
  promise(pd::RunState::from_json(saved).to_json() == saved, "a loaded run saves whole");
  try {
    for (const auto& call : state.pending()) state.approve(call.id);
    pd::Runner{pd::ScriptedModel{pd::script::say("done")}}.resume(team(), state);
  } catch (const pd::Error&) {
    return false;
  }
  return true;
}

std::vector<std::string> run_state_seeds() {
  using pd::script::call;
  const pd::Runner runner{
      pd::ScriptedModel{pd::script::think("Hm.") + call("look", R"({"id":"1"})"),
                        call("look", R"({"id":"2"})") + call("refund", R"({"id":"2"})") + call("transfer_to_back"),
                        pd::script::say("ok")}};
  const auto body = [](const pd::RunState& state) { return detail::parse_json(state.to_json())["run"].dump(); };
  pd::RunState paused = runner.run(team(), "Refund order 2.");
  std::vector seeds{body(paused)};
  paused.reject(paused.pending().at(0).id, {.message = "No.", .always = true});
  paused.add_input("Thanks.");
  seeds.insert(seeds.end(), {body(paused), body(runner.resume(team(), paused))});
  return seeds;
}

class OnePack final : public pd::SnapshotStore {
 public:
  explicit OnePack(std::string bytes) : bytes_(std::move(bytes)) {}

  [[nodiscard]] std::string location() const override { return "memory"; }
  void put(const std::string& /*name*/, std::string_view /*bytes*/) override {}
  std::optional<std::string> get(const std::string& /*name*/, std::uint64_t offset, std::uint64_t size) override {
    return bytes_.substr(std::min<std::uint64_t>(offset, bytes_.size()), size);
  }
  std::vector<Blob> list(std::string_view /*prefix*/) override {
    return {{"pack-" + std::string(64, '0'), bytes_.size()}};
  }
  void remove(std::span<const std::string> /*names*/) override {}
  Hold lock(Sharing /*sharing*/, const std::stop_token& /*stop*/) override { return nullptr; }
  Hold pin(std::string_view /*snapshot_id*/) override { return nullptr; }
  bool pinned(std::string_view /*snapshot_id*/) override { return false; }

 private:
  std::string bytes_;
};

constexpr std::string_view separator = "\n--\n";

/// The input is the index of a pack that holds the object "x".
void read_as_pack_index(std::string_view index) {
  const std::string trailer = detail::RecordFormat{"PDKPACK"}.wrap(index);
  std::string pack = detail::concat({{"x\0", 2}, trailer});
  for (unsigned shift = 0; shift < 32; shift += 8) pack += static_cast<char>(trailer.size() >> shift);
  detail::ObjectStore store(std::make_shared<OnePack>(pack));
  store.reload();
  try {
    const pd::detail::Digest digest = detail::digest_at(index);
    promise(detail::sha256(store.get(digest)) == digest, "an object has its digest");
  } catch (const pd::StoreError&) {
    return;
  }
}

/// Pages of folder listings, the root's first. A digest's first byte picks a page, so that a change keeps the links.
bool check_snapshot_index(std::string_view bytes) try {
  read_as_pack_index(bytes);
  const auto pages = split(bytes, separator);
  std::size_t reads = 0;
  const detail::Tree tree = detail::load_tree({detail::Digest{}}, [&](const detail::Digest& digest) {
    // The reader's own limit on vast trees takes seconds to reach.
    if (++reads > 200) throw pd::DamagedStoreError("too many pages");
    return std::string(pages[static_cast<unsigned char>(digest.bytes[0]) % pages.size()]);
  });
  for (const auto& entry : tree) {
    promise(pd::normal_path(entry.path) == entry.path && !entry.path.starts_with('/'), "a path stays inside");
    const auto parent = detail::parent_path(entry.path);
    const auto* folder = detail::find_entry(tree, parent);
    promise(parent == "." || (folder != nullptr && folder->is_folder()), "nothing lies beneath a link or a file");
  }
  std::map<std::string, std::string> objects;
  const auto root = detail::store_tree(tree, [&](const auto& digest, auto page) { objects[digest.hex()] = page; });
  promise(detail::load_tree(root, [&](const auto& digest) { return objects.at(digest.hex()); }) == tree,
          "a tree is stored whole");
  return true;
} catch (const pd::DamagedStoreError&) {
  return false;
}

std::vector<std::string> snapshot_index_seeds() {
  const auto page = [](std::initializer_list<detail::TreeEntry> entries) {
    detail::protobuf::Writer writer;
    for (const auto& entry : entries) writer.message(1, detail::encode_entry(entry, entry.path));
    return writer.str();
  };
  const detail::Digest content = detail::sha256("x");
  return {detail::concat({page({{.path = "a", .mode = 0644, .size = 1, .parts = {content}},
                                {.path = "b", .kind = pd::FileKind::directory, .parts = {detail::digest_at("\1")}},
                                {.path = "c", .kind = pd::FileKind::symlink, .target = "/a", .rooted = true}}),
                          separator,
                          page({{.path = "link", .mode = 0644, .size = 1, .parts = {content}, .target = "a"}})})};
}

}  // namespace stored

Targets stored_targets() {
  return {{"run-state", {stored::check_run_state, stored::run_state_seeds}},
          {"snapshot-index", {stored::check_snapshot_index, stored::snapshot_index_seeds}}};
}

}  // namespace fuzz

#pragma once

#include <memory>
#include <mutex>
#include <optional>
#include <string>

#include <paddock/core/json.hpp>
#include <paddock/core/stop.hpp>
#include <paddock/detail/core/encoding.hpp>
#include <paddock/detail/io/timer.hpp>
#include <paddock/detail/store/objects.hpp>
#include <paddock/detail/store/record_format.hpp>
#include <paddock/detail/store/tree_loader.hpp>
#include <paddock/sandbox/limits.hpp>
#include <paddock/sandbox/snapshot_types.hpp>

namespace paddock::detail {

/// The content of a snapshot, from which its id is computed.
struct SnapshotRecord {
  Listing root;
  Subtrees reserved;
  Subtrees absent;  ///< The paths that were excluded or unreadable.
  std::uint64_t files = 0;
  std::uint64_t bytes = 0;
  std::vector<Gap> gaps{};
  Subtrees withheld{};  ///< The paths in `reserved` that are stand-ins for credential files.
};

namespace stored_snapshot {

inline constexpr std::string_view prefix = "snapshot-";
inline constexpr std::string_view magic = "PDKSNAP";
inline constexpr std::string_view blob_prefix = "blob-";
inline constexpr std::string_view blob_magic = "PDKBLOB";
inline constexpr std::string_view store_format = "paddock-snapshots";
inline constexpr std::uint64_t store_version = 1;
inline constexpr std::size_t shortest_id = 6;

enum Field : std::uint8_t { root = 1, reserved, absent, files, bytes, gaps, withheld };

inline std::string identity(const SnapshotRecord& record) {
  protobuf::Writer message;
  message.bytes(root, join_digests(record.root));
  encode_subtrees(message, reserved, record.reserved);
  encode_subtrees(message, absent, record.absent);
  message.varint(files, record.files).varint(bytes, record.bytes);
  encode_gaps(message, gaps, record.gaps);
  encode_subtrees(message, withheld, record.withheld);
  return message.str();
}

inline std::string key_check(const Secret& key, std::string_view salt) {
  return hkdf_sha256(key.reveal(), salt, "paddock snapshot key check").hex();
}

inline std::uint64_t size_of(SnapshotStore& store) {
  std::uint64_t total = 0;
  for (const auto& blob : store.list("")) total += blob.size;
  return total;
}

}  // namespace stored_snapshot

/// The layout of a snapshot store: its format, keys, records and objects. See docs/formats.md. Thread-safe.
class Repository {
 public:
  /// Blocks garbage collection while it exists, so that no object known to `objects()` is removed.
  struct Use {
    SnapshotStore::Hold lock;
    std::string generation;  ///< Changes with each garbage collection.
  };

  enum class Purpose : std::uint8_t { read, write };

  Repository(std::shared_ptr<SnapshotStore> store, const SnapshotOptions& options) : store_(std::move(store)) {
    if (!store_) throw UserError("the snapshot store is null");
    if (!options.key.empty() && options.key.reveal().size() < limits::min_snapshot_key_bytes) {
      throw UserError(concat({"the snapshot key has fewer than ", std::to_string(limits::min_snapshot_key_bytes),
                              " bytes; make one with `openssl rand -hex 32`"}));
    }
    if (!store_->discards()) derive_keys(read_or_write_format(options.key), options.key);
    objects_ = std::make_unique<ObjectStore>(store_, options.compression, data_key_);
  }

  /// Garbage collection removes the generation before any pack, which needs no free space, and the next writer creates
  /// a new one.
  [[nodiscard]] Use use(Purpose purpose, const std::stop_token& stop) {
    auto lock = store_->lock(SnapshotStore::Sharing::shared, stop);
    const std::lock_guard guard(mutex_);
    std::string generation = store_->get("generation", 0, limits::kib).value_or("");
    if (generation.empty() && purpose == Purpose::write) {
      generation = digest_at(random_bytes(digest_bytes)).hex();
      store_->put("generation", generation);
    }
    if (generation.empty() || generation != generation_) {
      generation_.clear();
      objects_->reload(purpose == Purpose::write);
      generation_ = generation;
    }
    return {std::move(lock), std::move(generation)};
  }

  [[nodiscard]] SnapshotStore& store() const { return *store_; }
  [[nodiscard]] bool is_encrypted() const { return data_key_.has_value(); }
  [[nodiscard]] ObjectStore& objects() { return *objects_; }

  [[nodiscard]] std::string id_of(const SnapshotRecord& record) const {
    return id_of(stored_snapshot::identity(record));
  }

  void save(const SnapshotRecord& record) const {
    const std::string identity = stored_snapshot::identity(record);
    const std::chrono::nanoseconds now = std::chrono::system_clock::now().time_since_epoch();
    protobuf::Writer body;
    body.bytes(1, identity).varint(2, static_cast<std::uint64_t>(now.count()));
    store_->put(concat({stored_snapshot::prefix, id_of(identity)}),
                RecordFormat{stored_snapshot::magic, data_key_}.wrap(body.str()));
  }

  /// `id` may be abbreviated.
  [[nodiscard]] SnapshotRecord load(std::string_view id) const {
    if (is_digest_name(id, "")) return read(std::string(id)).record;
    const std::string shown = concat({"'", printable(abridge(id, 100)), "'"});
    if (id.size() < stored_snapshot::shortest_id || !detail::is_lower_hex(id)) {
      throw SnapshotNotFoundError(shown + " is not a snapshot id, which has 6 to 64 hexadecimal digits");
    }
    const auto matches = ids(id);
    if (matches.size() == 1) return read(matches.front()).record;
    throw SnapshotNotFoundError(concat({matches.empty() ? "there is no snapshot " : "several snapshots begin with ",
                                        shown, " in ", store_->location()}));
  }

  Snapshot put_blob(std::string_view bytes, const std::stop_token& stop) {
    if (bytes.size() > limits::stored_blob_bytes) {
      throw StoreError(
          concat({"a blob is larger than the limit of ", std::to_string(limits::stored_blob_bytes), " bytes"}));
    }
    const Digest digest = sha256(bytes);
    std::string id = id_of(digest.view());
    const std::string stored = RecordFormat{stored_snapshot::blob_magic, data_key_}.wrap(
        concat({digest.view(), objects_->encode(digest, bytes)}));
    const auto lock = store_->lock(SnapshotStore::Sharing::shared, stop);
    store_->put(concat({stored_snapshot::blob_prefix, id}), stored);
    auto pin = store_->pin(id);
    return {.id = std::move(id), .new_bytes = stored.size(), .pin = std::move(pin)};
  }

  [[nodiscard]] std::string get_blob(std::string_view id) const {
    const std::string name = concat({stored_snapshot::blob_prefix, id});
    const auto stored =
        is_digest_name(id, "") ? store_->get(name, 0, limits::stored_blob_bytes + limits::kib) : std::nullopt;
    if (!stored) {
      throw SnapshotNotFoundError(
          concat({"there is no blob '", printable(abridge(id, 100)), "' in ", store_->location()}));
    }
    std::string body = RecordFormat{stored_snapshot::blob_magic, data_key_}.unwrap(*stored, name);
    const Digest digest = digest_at(body);
    auto bytes = objects_->decode(digest, std::move(body.erase(0, digest_bytes)), limits::stored_blob_bytes);
    if (!bytes || id_of(digest.view()) != id) throw DamagedStoreError(name + " is altered");
    return std::move(*bytes);
  }

  [[nodiscard]] std::vector<SnapshotInfo> list() const {
    std::vector<SnapshotInfo> snapshots;
    for (const auto& id : ids("")) {
      try {
        const auto [record, taken] = read(id);
        snapshots.push_back({.id = id, .taken = taken, .files = record.files, .bytes = record.bytes});
      } catch (const SnapshotNotFoundError&) {
        continue;  // collected meanwhile
      } catch (const StoreUnavailableError&) {
        throw;
      } catch (const StoreError& error) {
        snapshots.push_back({.id = id, .error = error.what()});
      }
    }
    std::ranges::sort(snapshots, std::greater{}, [](const auto& info) { return std::tie(info.taken, info.id); });
    return snapshots;
  }

  GarbageReport collect_garbage(const std::function<std::set<std::string>()>& keep, const std::stop_token& stop) {
    const auto lock = store_->lock(SnapshotStore::Sharing::exclusive, stop);
    const std::uint64_t size_before = stored_snapshot::size_of(*store_);

    // Pins are read first: a writer that has already released its pin has recorded the id by the time `keep` runs.
    std::vector<std::string> kept;
    std::vector<std::string> unpinned;
    for (auto& id : ids("")) (store_->pinned(id) ? kept : unpinned).push_back(std::move(id));
    std::vector<std::string> blobs;
    for (const auto& blob : store_->list(stored_snapshot::blob_prefix)) {
      std::string id = blob.name.substr(stored_snapshot::blob_prefix.size());
      if (is_digest_name(id, "") && !store_->pinned(id)) blobs.push_back(std::move(id));
    }
    const std::set<std::string> wanted = keep();
    const auto is_wanted = [&](std::string id) {
      while (id.size() > stored_snapshot::shortest_id && !wanted.contains(id)) id.pop_back();
      return wanted.contains(id);
    };
    GarbageReport report;
    for (auto& id : unpinned) (is_wanted(id) ? kept : report.removed).push_back(std::move(id));
    report.kept = kept.size();

    objects_->reload();
    const DigestSet live = objects_of(kept, stop);
    std::vector<std::string> names{"generation"};
    for (const auto& id : report.removed) names.push_back(concat({stored_snapshot::prefix, id}));
    for (const auto& id : blobs) {
      if (!is_wanted(id)) names.push_back(concat({stored_snapshot::blob_prefix, id}));
    }
    store_->remove(names);
    store_->remove_drafts();
    objects_->keep_only(live, stop);
    report.freed_bytes = size_before - std::min(size_before, stored_snapshot::size_of(*store_));
    return report;
  }

 private:
  struct Stored {
    SnapshotRecord record;
    std::chrono::system_clock::time_point taken;
  };

  [[nodiscard]] std::string read_or_write_format(const Secret& key) const {
    const auto read_format = [&] { return store_->get("format", 0, limits::mib); };
    if (auto format = read_format()) return std::move(*format);
    // The process that initialises the store goes on to use it and may hold the lock for a long time, so poll for its
    // format file rather than wait for the lock.
    std::optional<SnapshotStore::Hold> lock;
    while (!lock) {
      try {
        lock = store_->lock(SnapshotStore::Sharing::exclusive, StopScope({}, Duration(200)).token());
      } catch (const CancelledError&) {
        lock.reset();
      }
      if (auto format = read_format()) return std::move(*format);
    }
    if (!ids("").empty())
      throw DamagedStoreError(concat({store_->location(), " has snapshots, but lacks its 'format'"}));

    Json format{{"format", stored_snapshot::store_format}, {"version", stored_snapshot::store_version}};
    if (!key.empty()) {
      const std::string salt = digest_at(random_bytes(digest_bytes)).hex();
      format["salt"] = salt;
      format["key_check"] = stored_snapshot::key_check(key, salt);
    }
    std::string text = dump_json(format) + '\n';
    store_->put("format", text);
    return text;
  }

  void derive_keys(const std::string& format, const Secret& key) {
    const std::string name = "the snapshot store " + store_->location();
    Json fields;
    ignoring_errors([&] { fields = parse_json(format); });
    const Json& version = member(fields, "version");
    if (string_member(fields, "format") != stored_snapshot::store_format || !version.is_number_unsigned()) {
      throw DamagedStoreError(concat({"the 'format' of ", name, " is cut short or altered"}));
    }
    if (version != stored_snapshot::store_version) throw_newer_format(name, version, stored_snapshot::store_version);

    const auto salt = string_member(fields, "salt");
    if (salt.empty() != key.empty()) {
      throw StoreError(
          name + (key.empty() ? " is encrypted, and no key was given" : " is not encrypted, but a key was given"));
    }
    if (key.empty()) return;
    if (string_member(fields, "key_check") != stored_snapshot::key_check(key, salt)) {
      throw StoreError("wrong key for " + name);
    }
    data_key_ = hkdf_sha256(key.reveal(), salt, "paddock snapshot data");
    id_key_ = hkdf_sha256(key.reveal(), salt, "paddock snapshot ids");
  }

  [[nodiscard]] std::vector<std::string> ids(std::string_view start) const {
    std::vector<std::string> found;
    for (const auto& blob : store_->list(concat({stored_snapshot::prefix, start}))) {
      if (is_digest_name(blob.name, stored_snapshot::prefix))
        found.push_back(blob.name.substr(stored_snapshot::prefix.size()));
    }
    return found;
  }

  [[nodiscard]] std::string id_of(std::string_view identity) const {
    return (id_key_ ? hmac_sha256(id_key_->view(), identity) : sha256(identity)).hex();
  }

  [[nodiscard]] Stored read(const std::string& id) const {
    namespace field = stored_snapshot;
    const std::string name = "the snapshot " + id;
    const auto bytes = store_->get(concat({field::prefix, id}), 0, limits::tree_listing_bytes);
    if (!bytes) throw SnapshotNotFoundError(concat({"there is no snapshot ", id, " in ", store_->location()}));
    const std::string body = RecordFormat{field::magic, data_key_}.unwrap(*bytes, name);
    try {
      const protobuf::Reader stored(body);
      const protobuf::Reader identity = stored.message(1);
      if (id_of(stored.bytes(1)) != id) throw Error("it holds another snapshot");
      return {{split_digests(identity.bytes(field::root)), decode_subtrees(identity, field::reserved),
               decode_subtrees(identity, field::absent), identity.number(field::files), identity.number(field::bytes),
               decode_gaps(identity, field::gaps), decode_subtrees(identity, field::withheld)},
              std::chrono::system_clock::time_point(std::chrono::nanoseconds(stored.number(2)))};
    } catch (const Error& error) {
      throw DamagedStoreError(concat({name, " is altered: ", error.what()}));
    }
  }

  [[nodiscard]] DigestSet objects_of(const std::vector<std::string>& ids, const std::stop_token& stop) {
    DigestSet live;
    DigestSet pages;  // kept separately, since a file may hold the same bytes as a page
    for (const auto& id : ids) {
      try {
        visit_objects(read(id).record.root, objects_->contents(), [&](const Digest& digest, bool is_page) {
          throw_if_stopped(stop);
          if (live.insert(digest).second && !objects_->has(digest))
            (void)objects_->get(digest);  // throws with the cause
          return is_page && pages.insert(digest).second;
        });
      } catch (const DamagedStoreError& error) {
        throw DamagedStoreError(
            concat({"nothing was removed, since the snapshot ", id, " is to be kept but ", error.what()}));
      }
    }
    return live;
  }

  std::shared_ptr<SnapshotStore> store_;
  std::optional<Digest> data_key_;
  std::optional<Digest> id_key_;
  std::unique_ptr<ObjectStore> objects_;

  std::mutex mutex_;
  std::string generation_;
};

}  // namespace paddock::detail

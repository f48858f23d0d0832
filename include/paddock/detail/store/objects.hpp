#pragma once

#include <array>
#include <cstdint>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <set>
#include <shared_mutex>
#include <string>
#include <unordered_map>
#include <unordered_set>
#include <vector>

#include <boost/endian/conversion.hpp>

#include <paddock/core/stop.hpp>
#include <paddock/detail/io/crypto.hpp>
#include <paddock/detail/io/protobuf.hpp>
#include <paddock/detail/store/object_index.hpp>
#include <paddock/detail/store/progress.hpp>
#include <paddock/detail/store/record_format.hpp>
#include <paddock/detail/store/tree.hpp>
#include <paddock/sandbox/error.hpp>
#include <paddock/sandbox/limits.hpp>
#include <paddock/sandbox/snapshot_store.hpp>

namespace paddock::detail {

using DigestSet = std::unordered_set<Digest, DigestHash>;

namespace pack {

inline constexpr std::string_view prefix = "pack-";
inline constexpr std::string_view index_magic = "PDKPACK";
inline constexpr std::string_view catalogue_magic = "PDKCATL";
inline constexpr std::size_t target_bytes = 8 * limits::mib;
inline constexpr std::size_t small_bytes = target_bytes / 8;
inline constexpr std::size_t largest_index_bytes = 256 * limits::mib;
inline constexpr std::size_t length_bytes = 4;
inline constexpr std::size_t row_bytes = digest_bytes + length_bytes;

/// The size recorded for a pack whose index could not be read. Such a pack is read again later, since another writer
/// may repair it.
inline constexpr std::uint64_t unreadable = 0;

// The last byte of a stored object gives its encoding.
inline constexpr char plain = 0;
inline constexpr char zstd_frame = 1;

/// An empty blob named PACK-damaged-OFFSET marks the object at that offset as damaged. It shares the packs' prefix so
/// that one listing finds both.
inline constexpr std::string_view damage_infix = "-damaged-";

inline void append_length(std::string& out, std::size_t length) {
  out.resize(out.size() + length_bytes);
  auto* end = reinterpret_cast<unsigned char*>(out.data() + out.size());
  boost::endian::store_little_u32(end - length_bytes, static_cast<std::uint32_t>(length));
}

inline std::uint32_t length_at(std::string_view bytes) {
  return boost::endian::load_little_u32(reinterpret_cast<const unsigned char*>(bytes.data()));
}

/// Whether a sample of the bytes looks like random noise. Images, archives and git objects do, and trying to compress
/// them costs as much as hashing them.
inline bool looks_random(std::string_view bytes) {
  constexpr std::size_t samples = 1024;
  if (bytes.size() < 4 * samples) return false;
  std::array<std::uint16_t, 256> seen{};
  std::size_t equal_pairs = 0;
  const std::size_t stride = bytes.size() / samples;
  for (std::size_t i = 0; i < samples; ++i) {
    // An even stride could meet only the lowest byte of each number in an array.
    equal_pairs += seen[static_cast<unsigned char>(bytes[i * stride + i % stride])]++;
  }
  // Random bytes give 2,046 pairs, plus or minus 45. Data that is one tenth text gives more.
  return equal_pairs > 1850 && equal_pairs < 2250;
}

}  // namespace pack

/// Stores file parts and folder listings in the pack blobs of a store, and looks them up by SHA-256. Thread-safe.
class ObjectStore {
 public:
  explicit ObjectStore(std::shared_ptr<SnapshotStore> blobs, Compression compression = {},
                       std::optional<Digest> key = std::nullopt)
      : blobs_(std::move(blobs)), compression_(compression), key_(key) {}

  /// Discards the cached indexes and reads those of the current packs. If that took many reads and `may_write` is set,
  /// it stores a catalogue of the indexes so that the next reload is faster.
  void reload(bool may_write = false) {
    const std::lock_guard lock(mutex_);
    copies_ = {};
    packs_.clear();
    damage_marks_.clear();
    last_error_.clear();
    load_new_packs(may_write);
  }

  /// Whether a known pack holds a copy of the object that is not marked as damaged. It reads nothing.
  [[nodiscard]] bool has(const Digest& digest) const {
    const std::shared_lock lock(mutex_);
    return copies_.find(digest, [&](const Copy& copy) { return !is_marked(copy); }) != nullptr;
  }

  /// Returns the object after checking it against its digest. Throws DamagedStoreError. Damage is noted in the store,
  /// so that the next writer in any process stores the object again.
  [[nodiscard]] std::string get(const Digest& digest) {
    if (auto bytes = try_get(digest)) return std::move(*bytes);
    std::unique_lock lock(mutex_);
    load_new_packs(false);  // another process may have stored it
    lock.unlock();
    if (auto bytes = try_get(digest)) return std::move(*bytes);
    // Other processes may still rely on a pack that has been deleted, or whose index has been damaged since they read
    // it.
    ignoring_errors([&] { blobs_->remove(std::array{std::string("generation")}); });
    lock.lock();
    throw DamagedStoreError(concat({"the data in ", blobs_->location(),
                                    " is damaged: ", last_error_.empty() ? "a pack is missing" : last_error_}));
  }

  [[nodiscard]] Contents contents() {
    return [this](const Digest& digest) { return get(digest); };
  }

  /// Removes every object that is not in `live`, and merges small packs. The caller must hold the store's exclusive
  /// lock and must have called `reload`. On a full disk it does as much as there is room for.
  void keep_only(const DigestSet& live, const std::stop_token& stop);

  /// Convert an object to its stored form and back. `decode` returns nullopt unless the result matches the digest.
  [[nodiscard]] std::string encode(const Digest& digest, std::string_view bytes) const {
    const bool may_shrink = compression_.compress != nullptr && !pack::looks_random(bytes);
    std::string stored = may_shrink ? compression_.compress(bytes) : "";
    const bool shrank = !stored.empty() && stored.size() < bytes.size();
    stored.reserve(bytes.size() + 1);
    if (!shrank) stored = bytes;
    stored += shrank ? pack::zstd_frame : pack::plain;
    return key_ ? seal(*key_, stored, digest.view()) : stored;
  }

  [[nodiscard]] std::optional<std::string> decode(const Digest& digest, std::string stored,
                                                  std::size_t max_bytes) const {
    auto bytes = key_ ? unseal(*key_, stored, digest.view()) : std::move(stored);
    if (!bytes || bytes->empty()) return std::nullopt;
    const char coding = bytes->back();
    bytes->pop_back();
    if (coding == pack::zstd_frame) {
      if (compression_.decompress == nullptr) {
        throw StoreError(concat({blobs_->location(), " is compressed; open it with .compression = paddock::zstd"}));
      }
      bytes = compression_.decompress(*bytes, max_bytes);
    }
    const bool intact = bytes && (coding == pack::plain || coding == pack::zstd_frame) && sha256(*bytes) == digest;
    return intact ? std::move(bytes) : std::nullopt;
  }

 private:
  friend class ObjectWriter;

  using Copy = ObjectIndex::Copy;

  [[nodiscard]] std::string read_index(const SnapshotStore::Blob& pack) const {
    const auto read_back = [&](std::uint64_t from_end, std::uint64_t size) {
      const bool fits = from_end <= pack.size && size <= pack::largest_index_bytes;
      auto bytes = fits ? blobs_->get(pack.name, pack.size - from_end, size) : std::nullopt;
      if (!bytes || bytes->size() != size) throw DamagedStoreError(pack.name + " is cut short or altered");
      return std::move(*bytes);
    };
    // Most indexes fit in the first read.
    const auto guess = std::clamp<std::uint64_t>(pack.size, pack::length_bytes, 16 * limits::kib);
    std::string end = read_back(guess, guess);
    const std::uint64_t size = pack::length_at(std::string_view(end).substr(guess - pack::length_bytes));
    const std::uint64_t from_end = size + pack::length_bytes;
    end = from_end <= guess ? end.substr(guess - from_end, size) : read_back(from_end, size);
    return RecordFormat{pack::index_magic, key_}.unwrap(end, pack.name);
  }

  /// A marked copy is still read, since the pack may have been put back from a backup.
  [[nodiscard]] std::optional<std::string> try_get(const Digest& digest) {
    for (;;) {
      std::shared_lock reading(mutex_);
      const Copy* found = copies_.find(digest, [](const Copy&) { return true; });
      if (found == nullptr) return std::nullopt;
      const Copy location = *found;
      const std::string name = *location.pack;
      reading.unlock();

      auto stored = blobs_->get(name, location.offset, location.size);
      const bool exists = stored.has_value();
      if (auto bytes = exists ? decode(digest, std::move(*stored), limits::stored_object_bytes) : std::nullopt)
        return bytes;

      // Forgetting this copy lets another be tried, and makes the next snapshot store a good one.
      std::unique_lock writing(mutex_);
      last_error_ = name + (exists ? " is cut short or altered" : " is missing");
      copies_.erase(digest, name);
      const std::string mark = concat({name, pack::damage_infix, std::to_string(location.offset)});
      if (!exists || !damage_marks_.insert(mark).second) continue;
      writing.unlock();
      // Removing the generation makes other processes list the packs again. Both steps fail on a read-only store.
      ignoring_errors([&] {
        blobs_->put(mark, "");
        blobs_->remove(std::array{std::string("generation")});
      });
    }
  }

  /// Removes the damage marks last, so that a damaged pack never exists without its marks.
  void remove_packs(std::vector<std::string> names) {
    std::vector<std::string> marks;
    {
      const std::lock_guard lock(mutex_);
      const std::set<std::string_view> removed(names.begin(), names.end());
      copies_.erase_if([&](const Copy& copy) { return removed.contains(*copy.pack); });
      for (const auto& name : names) packs_.erase(name);
      for (const auto& mark : damage_marks_) {
        if (!packs_.contains(mark.substr(0, mark.find(pack::damage_infix)))) marks.push_back(mark);
      }
      for (const auto& mark : marks) damage_marks_.erase(mark);
    }
    blobs_->remove(names);
    if (!marks.empty()) blobs_->remove(marks);
  }

  std::string put_pack(std::string& objects, std::string_view index) {
    const std::string trailer = RecordFormat{pack::index_magic, key_}.wrap(index);
    objects += trailer;
    pack::append_length(objects, trailer.size());
    SnapshotStore::Blob blob{concat({pack::prefix, sha256(trailer).hex()}), objects.size()};
    blobs_->put(blob.name, objects);
    std::unique_lock lock(mutex_);
    add_pack(blob, index);
    // The new pack may have replaced a damaged pack with the same objects, whose marks no longer apply.
    const auto marks = marks_of(blob.name);
    for (const auto& mark : marks) damage_marks_.erase(mark);
    lock.unlock();
    if (!marks.empty()) blobs_->remove(marks);
    return std::move(blob.name);
  }

  // The caller of these four functions must hold `mutex_`.

  [[nodiscard]] bool is_marked(const Copy& location) const {
    return !damage_marks_.empty() &&
           damage_marks_.contains(concat({*location.pack, pack::damage_infix, std::to_string(location.offset)}));
  }

  [[nodiscard]] std::vector<std::string> marks_of(const std::string& pack) const {
    const auto first = damage_marks_.lower_bound(pack);
    return {first, std::find_if(first, damage_marks_.end(), [&](const auto& mark) { return !mark.starts_with(pack); })};
  }

  void add_pack(const SnapshotStore::Blob& pack, std::string_view index) {
    const std::string* name = &packs_.insert_or_assign(pack.name, pack.size).first->first;
    for (std::uint32_t offset = 0; index.size() >= pack::row_bytes; index.remove_prefix(pack::row_bytes)) {
      const Copy copy{digest_at(index), name, offset, pack::length_at(index.substr(digest_bytes))};
      if (copy.size <= 2 * limits::stored_object_bytes) copies_.add(copy);
      offset += copy.size;
    }
  }

  void load_new_packs(bool may_write) {
    constexpr std::size_t most_uncatalogued = 128;
    const RecordFormat record_format{pack::catalogue_magic, key_};
    auto packs = blobs_->list(pack::prefix);
    for (const auto& blob : packs) {
      const auto infix = blob.name.find(pack::damage_infix);
      if (infix != std::string::npos && is_digest_name(std::string_view(blob.name).substr(0, infix), pack::prefix)) {
        damage_marks_.insert(blob.name);
      }
    }
    std::erase_if(packs, [&](const auto& blob) {
      const auto known = packs_.find(blob.name);
      return (known != packs_.end() && known->second != pack::unreadable) || !is_digest_name(blob.name, pack::prefix);
    });

    // The catalogue only saves reads, so one that is missing, stale or damaged does no harm.
    std::string catalogue;
    std::unordered_map<std::string_view, protobuf::Reader> catalogued;
    ignoring_errors([&] {
      if (packs.size() <= most_uncatalogued) return;
      catalogue =
          record_format.unwrap(blobs_->get("catalogue", 0, limits::tree_listing_bytes).value_or(""), "the catalogue");
      for (const auto& row : protobuf::Reader(catalogue).messages(1)) catalogued.emplace(row.bytes(1), row);
    });
    // The indexes of a few large packs are quick to read, and a copy of them would be most of the catalogue.
    const auto is_large = [](const auto& blob) { return blob.size >= pack::small_bytes; };
    const bool lists_large = std::cmp_greater(std::ranges::count_if(packs, is_large), most_uncatalogued);
    const auto belongs = [&](const auto& blob) { return lists_large || !is_large(blob); };
    const auto is_uncatalogued = [&](const auto& blob) { return belongs(blob) && !catalogued.contains(blob.name); };
    const bool rewrites =
        may_write && std::cmp_greater(std::ranges::count_if(packs, is_uncatalogued), most_uncatalogued);

    constexpr std::size_t packs_per_thread = 4;
    std::vector<std::optional<std::string>> indexes(packs.size());
    std::mutex fault_mutex;
    const auto load = [&](std::size_t at) {
      try {
        const auto row = catalogued.find(packs[at].name);
        const bool known = row != catalogued.end() && row->second.number(2) == packs[at].size;
        indexes[at] = known ? std::string(row->second.bytes(3)) : read_index(packs[at]);
      } catch (const DamagedStoreError& error) {
        const std::lock_guard lock(fault_mutex);
        last_error_ = error.what();  // only the snapshots that need this pack are lost
      }
    };
    parallel_for(packs.size(), load, std::clamp<std::size_t>(packs.size() / packs_per_thread, 1, 16));

    std::size_t rows = 0;
    for (const auto& index : indexes) rows += index ? index->size() / pack::row_bytes : 0;
    copies_.reserve_more(rows);
    protobuf::Writer rewritten;
    for (std::size_t at = 0; at < packs.size(); ++at) {
      const auto& [name, size] = packs[at];
      const auto index = std::exchange(indexes[at], std::nullopt);
      add_pack({name, index ? size : pack::unreadable}, index ? *index : std::string_view());
      if (rewrites && index && belongs(packs[at])) {
        rewritten.message(1, protobuf::Writer().bytes(1, name).varint(2, size).bytes(3, *index));
      }
    }
    if (rewrites) ignoring_errors([&] { blobs_->put("catalogue", record_format.wrap(rewritten.str())); });
  }

  std::shared_ptr<SnapshotStore> blobs_;
  Compression compression_;
  std::optional<Digest> key_;

  mutable std::shared_mutex mutex_;
  std::map<std::string, std::uint64_t> packs_;
  ObjectIndex copies_;                  // they point to the keys of `packs_`
  std::set<std::string> damage_marks_;  // the names of their blobs
  std::string last_error_;
};

/// Adds objects to a store, a pack at a time. Many threads may add at once.
class ObjectWriter {
 public:
  explicit ObjectWriter(ObjectStore& store) : store_(store) {}

  [[nodiscard]] bool has(const Digest& digest) const {
    if (store_.has(digest)) return true;
    const std::lock_guard lock(mutex_);
    return pending_.contains(digest) || store_.has(digest);  // its pack may have been stored meanwhile
  }

  /// Does nothing if the store has the object.
  void add(const Digest& digest, std::string_view bytes) {
    if (store_.has(digest)) return;
    if (const std::lock_guard lock(mutex_); store_.has(digest) || !pending_.insert(digest).second) return;
    append(digest, bytes);
  }

  [[nodiscard]] ObjectSink sink() {
    return [this](const Digest& digest, std::string_view bytes) { add(digest, bytes); };
  }

  /// Writes the pending objects as a pack. It must not run concurrently with another call.
  void flush() {
    std::unique_lock lock(mutex_);
    if (!index_.empty()) store_pack(lock);
    spare_buffers_.clear();
  }

  [[nodiscard]] std::uint64_t stored_bytes() const { return stored_bytes_; }

 private:
  friend class ObjectStore;

  void append(const Digest& digest, std::string_view bytes) {
    const std::string stored = store_.encode(digest, bytes);
    std::unique_lock lock(mutex_);
    // Growing the buffer step by step would cause twice as many page faults.
    if (objects_.size() > part_bytes) objects_.reserve(pack::target_bytes + 2 * part_bytes);
    objects_ += stored;
    index_ += digest.view();
    pack::append_length(index_, stored.size());
    if (objects_.size() + index_.size() >= pack::target_bytes) store_pack(lock);
  }

  /// Other threads fill the next pack while this one is written. Buffers are reused, since new pages cost more than a
  /// copy.
  void store_pack(std::unique_lock<std::mutex>& lock) {
    if (spare_buffers_.empty()) spare_buffers_.emplace_back();
    std::string objects = std::exchange(objects_, std::move(spare_buffers_.back()));
    spare_buffers_.pop_back();
    const std::string index = std::exchange(index_, {});
    lock.unlock();
    std::string name = store_.put_pack(objects, index);
    lock.lock();
    for (std::size_t at = 0; at < index.size(); at += pack::row_bytes) {
      pending_.erase(digest_at(std::string_view(index).substr(at)));
    }
    packs_.insert(std::move(name));
    stored_bytes_ += objects.size();
    objects.clear();
    spare_buffers_.push_back(std::move(objects));
  }

  ObjectStore& store_;
  mutable std::mutex mutex_;
  DigestSet pending_;  // the objects that the store does not have yet
  std::string objects_;
  std::string index_;
  std::vector<std::string> spare_buffers_;
  std::set<std::string> packs_;
  std::uint64_t stored_bytes_ = 0;
};

inline void ObjectStore::keep_only(const DigestSet& live, const std::stop_token& stop) {
  struct Use {
    std::map<std::uint32_t, Digest> live_by_offset;
    std::uint64_t live_bytes = 0;
    bool wasteful = false;
  };
  std::map<std::string, Use> uses;
  {
    const std::shared_lock lock(mutex_);
    for (const auto& [name, size] : packs_) uses[name].wasteful = size < pack::small_bytes;
    copies_.for_each([&](const Copy& copy) {
      Use& use = uses[*copy.pack];
      const bool is_live = live.contains(copy.digest);
      if (is_live) {
        use.live_by_offset.emplace(copy.offset, copy.digest);
        use.live_bytes += copy.size;
      }
      const auto is_another = [&](const Copy& other) { return &other != &copy; };
      if (!is_live || copies_.find(copy.digest, is_another) != nullptr) use.wasteful = true;
    });
  }

  // To make progress on a full disk, first remove the packs that need no copying, and then each other pack as soon as
  // it has been copied.
  std::vector<std::string> obsolete{"catalogue"};
  std::vector<std::string> wasteful;
  for (const auto& [name, use] : uses) {
    if (use.live_by_offset.empty()) obsolete.push_back(name);
    if (!use.live_by_offset.empty() && use.wasteful) wasteful.push_back(name);
  }
  remove_packs(std::exchange(obsolete, {}));

  std::set<std::string> done;
  DigestSet copied;
  std::set<std::string> written;
  const auto copy_in_batches_of = [&](std::uint64_t batch_bytes) {
    ObjectWriter writer(*this);
    DigestSet batch;
    const auto remove_obsolete = [&] {
      writer.flush();
      copied.merge(std::exchange(batch, {}));
      written.merge(writer.packs_);
      done.insert(obsolete.begin(), obsolete.end());
      std::erase_if(obsolete,
                    [&](const auto& name) { return written.contains(name); });  // rewritten with the same name
      remove_packs(std::exchange(obsolete, {}));
      writer.stored_bytes_ = 0;
    };
    try {
      for (const std::string& name : wasteful) {
        if (done.contains(name)) continue;
        throw_if_stopped(stop);
        for (const auto& [offset, digest] : uses.at(name).live_by_offset) {
          if (!copied.contains(digest) && batch.insert(digest).second) writer.append(digest, get(digest));
        }
        obsolete.push_back(name);
        if (writer.stored_bytes() >= batch_bytes) remove_obsolete();
      }
      remove_obsolete();
      return true;
    } catch (const StoreFullError&) {
      // Remove the copies that the unfinished batch made, and keep its original packs.
      obsolete.clear();
      std::erase_if(writer.packs_, [&](const auto& name) { return uses.contains(name) || written.contains(name); });
      remove_packs({writer.packs_.begin(), writer.packs_.end()});
      return false;
    }
  };
  if (copy_in_batches_of(4 * pack::target_bytes)) return;
  // The disk is full. Copy one pack at a time, smallest first, since each frees space for the next.
  std::ranges::sort(wasteful, {}, [&](const std::string& name) { return uses.at(name).live_bytes; });
  copy_in_batches_of(0);
}

}  // namespace paddock::detail

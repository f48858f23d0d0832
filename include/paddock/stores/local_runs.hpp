#pragma once

#include <algorithm>
#include <cerrno>
#include <cstdint>
#include <filesystem>
#include <limits>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <string_view>
#include <system_error>
#include <thread>
#include <type_traits>
#include <utility>
#include <vector>

#include <paddock/detail/io/crypto.hpp>
#include <paddock/detail/platform/files.hpp>
#include <paddock/detail/stores/disk_reserve.hpp>
#include <paddock/detail/stores/run_roster.hpp>
#include <paddock/detail/stores/sqlite.hpp>
#include <paddock/run/store.hpp>
#include <paddock/sandbox/limits.hpp>
#include <paddock/stores/local_snapshots.hpp>

namespace paddock {

struct LocalRunStoreOptions {
  /// Encrypts a new store's journals and snapshots. It must be random, not a password: `openssl rand -hex 32`.
  Secret key{};
  /// Where workspaces go instead of the folder `snapshots`. `Snapshots{}` keeps none.
  std::optional<Snapshots> snapshots{};
  Duration busy_timeout = std::chrono::seconds(30);  ///< How long a write waits for another.
};

namespace detail {

/// A lock on one byte of a file. It belongs to the open file, so the kernel drops it with its process.
class RunLock {
 public:
  RunLock(const std::filesystem::path& file, std::string_view run_id)
      : path_(file), file_(os::open(file, Open::read_write | Open::create)) {
    if (!file_) fail();
    const Digest digest = sha256(run_id);
    for (const char part : digest.view().substr(0, 7)) byte_ = byte_ * 256 + static_cast<unsigned char>(part);
  }
  RunLock(const RunLock&) = delete;
  RunLock& operator=(const RunLock&) = delete;
  ~RunLock() { os::unlock_byte(file_, byte_); }  // closing is not enough while a starting child has a copy

  [[nodiscard]] bool try_lock() const {
    if (os::try_lock_byte(file_, byte_, os::Lock::exclusive)) return true;
    if (errno != EAGAIN && errno != EACCES) fail();
    return false;
  }

  [[nodiscard]] bool held_by_another() const {
    const auto found = os::is_byte_locked(file_, byte_);
    if (!found) fail();
    return *found;
  }

 private:
  [[noreturn]] void fail() const {
    const std::string reason = std::generic_category().message(errno);
    throw StoreError(concat({"cannot lock '", printable(path_.native()), "': ", reason}));
  }

  std::filesystem::path path_;
  Fd file_;
  std::uint64_t byte_ = 0;
};

class LocalRunStore final : public RunStore, public std::enable_shared_from_this<LocalRunStore> {
 public:
  LocalRunStore(const std::filesystem::path& folder, const LocalRunStoreOptions& options)
      : RunStore(options.snapshots ? *options.snapshots : local_snapshots(folder / "snapshots", {.key = options.key})),
        lock_file_(folder / "runs.lock"),
        database_file_(folder / "runs.db"),
        busy_timeout_(options.busy_timeout),
        roster_(folder / "runs.known"),
        reserve_(folder / "reserve") {
    if (!options.key.empty()) key_ = hkdf_sha256(options.key.reveal(), "runs", "paddock journal 1");
    check_key();
    if (!roster_.exists()) begin_roster(options.snapshots ? std::vector<SnapshotInfo>() : snapshots().list());
    reserve_.top_up();
  }

  [[nodiscard]] std::unique_ptr<Journal> own(std::string_view run_id) override {
    return std::make_unique<Ownership>(shared_from_this(), run_id);
  }

  [[nodiscard]] bool owned(std::string_view run_id) override { return RunLock(lock_file_, run_id).held_by_another(); }

  [[nodiscard]] std::vector<std::string> entries(std::string_view run_id, std::size_t limit) override {
    auto found =
        column("SELECT entry FROM paddock_entries WHERE run = ?2 ORDER BY position DESC LIMIT ?1", limit, run_id);
    std::ranges::reverse(found);
    if (!key_) return found;
    for (std::string& entry : found) {
      auto plain = unseal(*key_, entry, run_id);
      if (!plain) throw UnreadableRunError("the saved run cannot be read: an encrypted entry has been altered");
      entry = std::move(*plain);
    }
    return found;
  }

  [[nodiscard]] std::vector<std::string> run_ids(std::size_t limit) override {
    return column("SELECT id FROM paddock_runs ORDER BY number DESC LIMIT ?1", limit);
  }

  [[nodiscard]] std::vector<std::string> lost_runs() override {
    // A database that has a run with the newest snapshot is the one that was lost.
    if (const std::string newest = roster_.unnamed_loss();
        !newest.empty() && std::ranges::count(runs(), newest, &RunSummary::snapshot_id) != 0) {
      begin_roster({});
      roster_.clear_unnamed_loss();
    }
    return roster_.lost([&](std::string_view run_id) { return count_entries(run_id); });
  }

  void forget_lost_runs() override {
    roster_.forget_lost([&](std::string_view run_id) { return count_entries(run_id); });
  }

  [[nodiscard]] SnapshotStore::Hold use_reserve() override { return reserve_.lend(); }

 private:
  class Ownership final : public Journal {
   public:
    Ownership(std::shared_ptr<LocalRunStore> store, std::string_view run_id)
        : store_(std::move(store)), id_(run_id), lock_(store_->lock_file_, id_) {
      if (!lock_.try_lock()) throw RunBusyError(concat({"the run ", id_, " is in use by another process or thread"}));
    }

    void append(std::string_view entry) override {
      const std::string sealed = store_->key_ ? seal(*store_->key_, entry, id_) : "";
      if (!page_) page_ = store_->roster_.open(id_, store_->count_entries(id_));
      store_->with_database([&](sqlite::Database& database) {
        sqlite::Transaction transaction(database);
        database.run("INSERT OR IGNORE INTO paddock_runs(id) VALUES (?)", id_);
        database.run("INSERT INTO paddock_entries(run, entry) VALUES (?, ?)", id_,
                     sqlite::Blob{store_->key_ ? sealed : entry});
        transaction.commit();
      });
      page_->count_entry();
    }

    void erase() override {
      page_.reset();
      store_->roster_.remove(id_);
      store_->with_database([&](sqlite::Database& database) {
        const auto remove = [&] { database.run("DELETE FROM paddock_runs WHERE id = ?", id_); };
        try {
          remove();
        } catch (const StoreFullError&) {
          // Overwriting a journal takes as much room in the write-ahead log as the journal has.
          database.script("PRAGMA secure_delete = FAST");
          const bool removed = ignoring_errors(remove);
          database.script("PRAGMA secure_delete = ON");
          if (!removed) throw;
        }
      });
    }

   private:
    std::shared_ptr<LocalRunStore> store_;
    std::string id_;
    RunLock lock_;
    std::optional<RunRoster::Page> page_;
  };

  [[nodiscard]] sqlite::Database open_database(sqlite::Database::Sharing sharing) const {
    sqlite::Database database(database_file_, busy_timeout_, sharing);
    database.use_format("runs", 1, R"(
      CREATE TABLE paddock_runs(number INTEGER PRIMARY KEY, id TEXT NOT NULL UNIQUE);
      CREATE TABLE paddock_entries(
        position INTEGER PRIMARY KEY,
        run TEXT NOT NULL REFERENCES paddock_runs(id) ON DELETE CASCADE,
        entry BLOB NOT NULL);
      CREATE INDEX paddock_entries_by_run ON paddock_entries(run, position);
      CREATE TABLE paddock_runs_key(one INTEGER PRIMARY KEY, fingerprint TEXT NOT NULL))");
    database.script("PRAGMA secure_delete = ON");
    return database;
  }

  /// While the disk has no room for the index that connections share, each call has the database to itself.
  template <class Work>
  std::invoke_result_t<Work, sqlite::Database&> with_database(const Work& work) {
    const std::scoped_lock lock(mutex_);
    if (database_) return work(*database_);
    try {
      database_ = open_database(sqlite::Database::Sharing::shared);
    } catch (const StoreFullError&) {
      // Two connections that each wanted to be alone would wait for one another.
      const RunLock turn(lock_file_, "the database");
      while (!turn.try_lock()) std::this_thread::sleep_for(Duration(2));
      const auto inode = reserve_.lend_if_out_of_inodes();
      sqlite::Database alone = open_database(sqlite::Database::Sharing::alone);
      return work(alone);
    }
    return work(*database_);
  }

  template <class... Parameters>
  std::vector<std::string> column(std::string_view sql, std::size_t limit, const Parameters&... parameters) {
    const auto most =
        static_cast<std::int64_t>(std::min<std::uint64_t>(limit, std::numeric_limits<std::int64_t>::max()));
    return with_database([&](sqlite::Database& database) {
      std::vector<std::string> values;
      for (auto rows = database.query(sql, most, parameters...); rows.next();) values.emplace_back(rows.bytes(0));
      return values;
    });
  }

  std::uint64_t count_entries(std::string_view run_id) {
    return with_database([&](sqlite::Database& database) {
      auto count = database.query("SELECT count(*) FROM paddock_entries WHERE run = ?", run_id);
      return count.next() ? static_cast<std::uint64_t>(count.integer(0)) : 0;
    });
  }

  /// For a new store, or one of the first release. Snapshots without any run are all that shows of a lost database.
  void begin_roster(const std::vector<SnapshotInfo>& own_snapshots) {
    const auto ids = run_ids(all);
    // A run that is just starting has its first snapshot before its row, but its process has made the roster by then.
    if (ids.empty() && !own_snapshots.empty() && !roster_.exists()) roster_.note_unnamed_loss(own_snapshots[0].id);
    roster_.make_folder();
    for (const std::string& id : ids) roster_.add(id, count_entries(id));
  }

  /// The first to open the store fixes its key.
  void check_key() {
    const std::string given = key_ ? hmac_sha256(key_->view(), "fingerprint").hex() : "";
    const auto stored = [&] { return column("SELECT fingerprint FROM paddock_runs_key LIMIT ?1", 1); };
    if (stored().empty()) {
      with_database([&](sqlite::Database& database) {
        database.run("INSERT OR IGNORE INTO paddock_runs_key VALUES (1, ?)", given);
      });
    }
    const std::string found = stored().at(0);
    if (found == given) return;
    if (found.empty()) sqlite::fail(database_file_.native(), "its runs are not encrypted, but a key was given");
    sqlite::fail(database_file_.native(), key_ ? "the key is wrong" : "its runs are encrypted, and no key was given");
  }

  std::filesystem::path lock_file_;
  std::filesystem::path database_file_;
  Duration busy_timeout_;
  RunRoster roster_;
  DiskReserve reserve_;
  std::optional<Digest> key_;
  std::mutex mutex_;
  std::optional<sqlite::Database> database_;  // empty while the disk is full
};

}  // namespace detail

/// The runs in `folder`: SQLite journals and compressed snapshots, which only their owner can read. It is made if it is
/// missing, and many processes on one machine may share it. Needs `paddock::sqlite` and `paddock::zstd`.
[[nodiscard]] inline std::shared_ptr<RunStore> local_run_store(const std::filesystem::path& folder,
                                                               const LocalRunStoreOptions& options = {}) {
  if (folder.empty()) throw UserError("the folder of the run store has an empty name");
  if (!options.key.empty() && options.key.reveal().size() < limits::min_snapshot_key_bytes) {
    throw UserError(
        detail::concat({"a run store's key must have at least ", std::to_string(limits::min_snapshot_key_bytes),
                        " bytes; 'openssl rand -hex 32' makes one"}));
  }
  const auto place = (std::filesystem::absolute(folder) / "").parent_path();
  std::error_code error;
  std::filesystem::create_directories(place.parent_path(), error);
  if (!error && !detail::os::make_folder(place, 0700) && errno != EEXIST) error.assign(errno, std::generic_category());
  if (error) throw StoreError(detail::concat({"cannot make '", printable(place.native()), "': ", error.message()}));
  return std::make_shared<detail::LocalRunStore>(place, options);
}

}  // namespace paddock

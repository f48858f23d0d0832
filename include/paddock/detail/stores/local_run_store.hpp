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
#include <thread>
#include <type_traits>
#include <utility>
#include <vector>

#include <paddock/detail/io/crypto.hpp>
#include <paddock/detail/platform/files.hpp>
#include <paddock/detail/stores/disk_reserve.hpp>
#include <paddock/detail/stores/known_runs.hpp>
#include <paddock/detail/stores/sqlite.hpp>
#include <paddock/run/store.hpp>
#include <paddock/stores/local_snapshots.hpp>

namespace paddock::detail {

/// A lock on one byte of a file. It belongs to the open file, so the kernel drops it with its process.
class RunLock {
 public:
  RunLock(const std::filesystem::path& file, std::string_view run_id)
      : path_(file), file_(os::open(file, Open::read_write | Open::create)) {
    if (!file_) throw_store_errno("lock", path_);
    const Digest digest = sha256(run_id);
    for (const char part : digest.view().substr(0, 7)) byte_ = byte_ * 256 + static_cast<unsigned char>(part);
  }
  RunLock(const RunLock&) = delete;
  RunLock& operator=(const RunLock&) = delete;
  ~RunLock() { os::unlock_byte(file_, byte_); }  // A starting child may have a copy, so closing is not enough.

  [[nodiscard]] bool try_lock() const {
    if (os::try_lock_byte(file_, byte_, os::Lock::exclusive)) return true;
    if (errno != EAGAIN && errno != EACCES) throw_store_errno("lock", path_);
    return false;
  }

  [[nodiscard]] bool held_by_another() const {
    const auto found = os::is_byte_locked(file_, byte_);
    if (!found) throw_store_errno("lock", path_);
    return *found;
  }

 private:
  std::filesystem::path path_;
  Fd file_;
  std::uint64_t byte_ = 0;
};

class LocalRunStore final : public RunStore, public std::enable_shared_from_this<LocalRunStore> {
 public:
  LocalRunStore(const std::filesystem::path& folder, const Secret& key, const std::optional<Snapshots>& external,
                Duration busy_timeout)
      : RunStore(external ? *external : local_snapshots(folder / "snapshots", {.key = key})),
        lock_file_(folder / "runs.lock"),
        database_file_(folder / "runs.db"),
        busy_timeout_(busy_timeout),
        known_runs_(folder / "runs.known"),
        reserve_(folder / "reserve") {
    if (!key.empty()) key_ = hkdf_sha256(key.reveal(), "runs", "paddock journal 1");
    check_key();
    if (!known_runs_.exists()) record_known_runs(external ? std::vector<SnapshotInfo>() : snapshots().list());
    reserve_.top_up();
  }

  [[nodiscard]] std::unique_ptr<Journal> own(std::string_view run_id) override {
    return std::make_unique<OwnedJournal>(shared_from_this(), run_id);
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
    // If the database has a run with the newest snapshot, then the lost database has been put back.
    if (const std::string newest = known_runs_.unnamed_loss();
        !newest.empty() && std::ranges::count(runs(), newest, &RunSummary::snapshot_id) != 0) {
      record_known_runs({});
      known_runs_.clear_unnamed_loss();
    }
    return known_runs_.lost([&](std::string_view run_id) { return count_entries(run_id); });
  }

  void forget_lost_runs() override {
    known_runs_.forget_lost([&](std::string_view run_id) { return count_entries(run_id); });
  }

  [[nodiscard]] SnapshotStore::Hold use_reserve() override { return reserve_.lend(); }

  [[nodiscard]] std::filesystem::path apply_records() const override {
    return key_ ? std::filesystem::path() : database_file_.parent_path() / "applied";
  }

 private:
  class OwnedJournal final : public Journal {
   public:
    OwnedJournal(std::shared_ptr<LocalRunStore> store, std::string_view run_id)
        : store_(std::move(store)), id_(run_id), lock_(store_->lock_file_, id_) {
      if (!lock_.try_lock()) throw RunBusyError(concat({"the run ", id_, " is in use by another process or thread"}));
    }

    void append(std::string_view entry) override {
      const std::string sealed = store_->key_ ? seal(*store_->key_, entry, id_) : "";
      if (!count_file_) count_file_ = store_->known_runs_.open(id_, store_->count_entries(id_));
      store_->with_database([&](sqlite::Database& database) {
        sqlite::Transaction transaction(database);
        database.run("INSERT OR IGNORE INTO paddock_runs(id) VALUES (?)", id_);
        database.run("INSERT INTO paddock_entries(run, entry) VALUES (?, ?)", id_,
                     sqlite::Blob{store_->key_ ? sealed : entry});
        transaction.commit();
      });
      count_file_->count_entry();
    }

    void erase() override {
      count_file_.reset();
      store_->known_runs_.remove(id_);
      store_->with_database([&](sqlite::Database& database) {
        const auto remove = [&] { database.run("DELETE FROM paddock_runs WHERE id = ?", id_); };
        try {
          remove();
        } catch (const StoreFullError&) {
          // Overwriting a journal needs as much space in the write-ahead log as the journal itself takes.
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
    std::optional<KnownRuns::CountFile> count_file_;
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

  /// Calls `work` with a connection. While the disk has no space for SQLite's shared index, each call opens an
  /// exclusive connection instead.
  template <class Work>
  std::invoke_result_t<Work, sqlite::Database&> with_database(const Work& work) {
    const std::scoped_lock lock(mutex_);
    if (database_) return work(*database_);
    try {
      database_ = open_database(sqlite::Database::Sharing::shared);
    } catch (const StoreFullError&) {
      // Two connections that both asked for exclusive access would wait for each other.
      const RunLock exclusive(lock_file_, "the database");
      while (!exclusive.try_lock()) std::this_thread::sleep_for(Duration(2));
      const auto inode = reserve_.lend_if_out_of_inodes();
      sqlite::Database alone = open_database(sqlite::Database::Sharing::alone);
      return work(alone);
    }
    return work(*database_);
  }

  template <class... Parameters>
  std::vector<std::string> column(std::string_view sql, std::size_t limit, const Parameters&... parameters) {
    const auto row_limit =
        static_cast<std::int64_t>(std::min<std::uint64_t>(limit, std::numeric_limits<std::int64_t>::max()));
    return with_database([&](sqlite::Database& database) {
      std::vector<std::string> values;
      for (auto rows = database.query(sql, row_limit, parameters...); rows.next();) values.emplace_back(rows.bytes(0));
      return values;
    });
  }

  std::uint64_t count_entries(std::string_view run_id) {
    return with_database([&](sqlite::Database& database) {
      auto count = database.query("SELECT count(*) FROM paddock_entries WHERE run = ?", run_id);
      return count.next() ? static_cast<std::uint64_t>(count.integer(0)) : 0;
    });
  }

  /// Creates the list of known runs for a new store, or for one from the first release. Snapshots without any run are
  /// the only sign that the database was lost.
  void record_known_runs(const std::vector<SnapshotInfo>& own_snapshots) {
    const auto ids = run_ids(all);
    // A starting run stores its first snapshot before its row, but its process has created the list by then.
    if (ids.empty() && !own_snapshots.empty() && !known_runs_.exists())
      known_runs_.note_unnamed_loss(own_snapshots[0].id);
    known_runs_.make_folder();
    for (const std::string& id : ids) known_runs_.add(id, count_entries(id));
  }

  /// The first process to open the store sets its key, and later ones must give the same key.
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
  KnownRuns known_runs_;
  DiskReserve reserve_;
  std::optional<Digest> key_;
  std::mutex mutex_;
  std::optional<sqlite::Database> database_;  // Empty while the disk is full.
};

}  // namespace paddock::detail

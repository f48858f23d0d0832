#pragma once

#include <sqlite3.h>

#include <algorithm>
#include <cerrno>
#include <chrono>
#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <system_error>

#include <paddock/core/error.hpp>
#include <paddock/core/stop.hpp>
#include <paddock/core/text.hpp>
#include <paddock/detail/io/retry.hpp>
#include <paddock/detail/platform/files.hpp>

// Needs the CMake component `sqlite`. Every failure is a StoreError that names the file.
namespace paddock::detail::sqlite {

[[noreturn]] inline void fail(std::string_view file, std::string_view cause) {
  throw StoreError(concat({"SQLite database '", file, "': ", cause}));
}

[[noreturn]] inline void fail_as_full(std::string_view file) {
  throw StoreFullError(concat({"SQLite database '", file, "': the disk is full"}));
}

/// SQLite reports a generic I/O error when it cannot create its auxiliary files, and does not always keep the errno.
inline bool is_disk_full(sqlite3* connection) {
  constexpr std::uint64_t side_file_bytes = std::uint64_t{64} * 1024;
  const int status = sqlite3_errcode(connection);
  if (status != SQLITE_IOERR && status != SQLITE_CANTOPEN) return status == SQLITE_FULL;
  if (const int error = sqlite3_system_errno(connection); error == ENOSPC || error == EDQUOT) return true;
  const char* file = sqlite3_db_filename(connection, "main");  // null if it could not be opened
  const auto disk = file != nullptr ? os::disk_space(file) : std::nullopt;
  return disk && disk->total_bytes > 0 && (disk->free_bytes < side_file_bytes || disk->is_out_of_inodes());
}

[[noreturn]] inline void fail(sqlite3* connection) {
  const char* file = sqlite3_db_filename(connection, "main");
  if (is_disk_full(connection)) fail_as_full(file);
  const int status = sqlite3_errcode(connection);
  const bool is_damaged = status == SQLITE_CORRUPT || status == SQLITE_NOTADB;
  fail(file, concat({sqlite3_errmsg(connection),
                     is_damaged ? ". Put back a copy of it, or move it aside to begin a new one" : ""}));
}

/// Bytes to bind as a BLOB rather than as text.
struct Blob {
  std::string_view bytes;
};

/// One SQL statement with its parameters bound. It must not outlive its database.
class Statement {
 public:
  /// A parameter is an integer, text or a Blob. Each is copied.
  template <class... Parameters>
  Statement(sqlite3* connection, std::string_view sql, const Parameters&... parameters) {
    sqlite3_stmt* prepared = nullptr;
    const int status = sqlite3_prepare_v2(connection, sql.data(), static_cast<int>(sql.size()), &prepared, nullptr);
    handle_.reset(prepared);
    [[maybe_unused]] int index = 0;
    if (status != SQLITE_OK || ((bind(++index, parameters) != SQLITE_OK) || ...)) fail(connection);
  }

  /// Moves to the next row. Returns false if there is none.
  [[nodiscard]] bool next() {
    const int status = sqlite3_step(handle_.get());
    if (status != SQLITE_ROW && status != SQLITE_DONE) fail(sqlite3_db_handle(handle_.get()));
    return status == SQLITE_ROW;
  }

  [[nodiscard]] std::int64_t integer(int column) const { return sqlite3_column_int64(handle_.get(), column); }

  /// Text or a blob, valid until `next`. Empty for NULL.
  [[nodiscard]] std::string_view bytes(int column) const {
    const auto* data = static_cast<const char*>(sqlite3_column_blob(handle_.get(), column));
    return {data, static_cast<std::size_t>(sqlite3_column_bytes(handle_.get(), column))};
  }

 private:
  // A null pointer would bind NULL.
  static const char* start(std::string_view bytes) { return bytes.empty() ? "" : bytes.data(); }

  int bind(int index, std::int64_t value) { return sqlite3_bind_int64(handle_.get(), index, value); }
  int bind(int index, std::string_view text) {
    return sqlite3_bind_text64(handle_.get(), index, start(text), text.size(), SQLITE_TRANSIENT, SQLITE_UTF8);
  }
  int bind(int index, Blob blob) {
    return sqlite3_bind_blob64(handle_.get(), index, start(blob.bytes), blob.bytes.size(), SQLITE_TRANSIENT);
  }

  std::unique_ptr<sqlite3_stmt, decltype(&sqlite3_finalize)> handle_{nullptr, sqlite3_finalize};
};

/// A connection, for one thread at a time. Other connections and processes may share the file.
/// A commit is on the disk when it returns.
class Database {
 public:
  /// A connection that is `alone` excludes all others. It needs no shared index file, so it can read from a full disk.
  enum class Sharing : std::uint8_t { shared, alone };

  /// Opens `file`, or creates it with access for its owner only. Any call waits up to `busy_timeout` for another
  /// writer.
  explicit Database(const std::filesystem::path& file, Duration busy_timeout = std::chrono::seconds(30),
                    Sharing sharing = Sharing::shared) {
    if (file.empty() || file == ":memory:") fail(file.string(), "a file's name is needed");
    file_ = (file.is_absolute() ? file : "." / file).string();  // SQLite then never takes it for a URI.
    // This avoids open(), because closing any descriptor of a file drops the locks that this process holds on it.
    if (!os::make_empty_file(file_, 0600) && errno != EEXIST) {
      if (errno == ENOSPC || errno == EDQUOT) fail_as_full(file_);
      fail(file_, std::generic_category().message(errno));
    }
    sqlite3* opened = nullptr;
    const int status = sqlite3_open_v2(file_.c_str(), &opened, SQLITE_OPEN_READWRITE, nullptr);
    handle_.reset(opened);
    if (status != SQLITE_OK) fail(file_, sqlite3_errstr(status));
    sqlite3_busy_timeout(opened, static_cast<int>(std::min<Duration::rep>(busy_timeout.count(), INT32_MAX)));
    if (sharing == Sharing::alone) script("PRAGMA locking_mode = EXCLUSIVE");
    // Most rows have a kilobyte or two, and would leave a third of a 4 KiB page empty. It applies only to a new file.
    script("PRAGMA page_size = 1024");
    use_write_ahead_log(busy_timeout);
    script("PRAGMA synchronous = FULL; PRAGMA foreign_keys = ON");
  }

  template <class... Parameters>
  [[nodiscard]] Statement query(std::string_view sql, const Parameters&... parameters) {
    return Statement(handle_.get(), sql, parameters...);
  }

  /// Runs one statement to its end.
  template <class... Parameters>
  void run(std::string_view sql, const Parameters&... parameters) {
    for (auto statement = query(sql, parameters...); statement.next();) continue;
  }

  /// Runs statements that take no parameters.
  void script(const char* sql) {
    if (sqlite3_exec(handle_.get(), sql, nullptr, nullptr, nullptr) != SQLITE_OK) fail(handle_.get());
  }

  /// Runs `schema` if the file does not hold the format `name` yet, and refuses another version of it.
  /// Formats can share a file with each other and with an application's own tables.
  inline void use_format(std::string_view name, std::int64_t version, const char* schema);

 private:
  friend class Transaction;

  // If two connections switch a new file at once, SQLite fails one of them without calling its busy handler.
  void use_write_ahead_log(Duration timeout) {
    for (Backoff backoff({.time = timeout, .first_pause = Duration(2)});;) {
      const int status = sqlite3_exec(handle_.get(), "PRAGMA journal_mode = WAL", nullptr, nullptr, nullptr);
      if (status == SQLITE_OK) return;
      if (status != SQLITE_BUSY || !backoff.wait()) fail(handle_.get());
    }
  }

  std::string file_;
  std::unique_ptr<sqlite3, decltype(&sqlite3_close_v2)> handle_{nullptr, sqlite3_close_v2};
};

/// Takes the write lock at the start, so that it cannot fail halfway for lack of it. It rolls back unless committed.
class Transaction {
 public:
  explicit Transaction(Database& database) : database_(database) { database_.script("BEGIN IMMEDIATE"); }
  Transaction(const Transaction&) = delete;
  Transaction& operator=(const Transaction&) = delete;
  ~Transaction() {
    if (!committed_) sqlite3_exec(database_.handle_.get(), "ROLLBACK", nullptr, nullptr, nullptr);
  }

  void commit() {
    database_.script("COMMIT");
    committed_ = true;
  }

 private:
  Database& database_;
  bool committed_ = false;
};

inline void Database::use_format(std::string_view name, std::int64_t version, const char* schema) {
  const auto is_present = [&] {
    if (!query("SELECT 1 FROM sqlite_master WHERE name = 'paddock_formats'").next()) return false;
    auto found = query("SELECT version FROM paddock_formats WHERE name = ?", name);
    if (!found.next()) return false;
    if (found.integer(0) == version) return true;
    fail(file_, concat({"its format '", name, "' has version ", std::to_string(found.integer(0)),
                        ", but this paddock reads version ", std::to_string(version)}));
  };
  if (is_present()) return;  // A reader then never waits for a writer.
  Transaction transaction(*this);
  if (is_present()) return;
  script("CREATE TABLE IF NOT EXISTS paddock_formats(name TEXT PRIMARY KEY, version INTEGER NOT NULL)");
  run("INSERT INTO paddock_formats VALUES (?, ?)", name, version);
  script(schema);
  transaction.commit();
}

}  // namespace paddock::detail::sqlite
